-- The bytes that each project keeps in Redis, and the memory that Redis has left.
--
-- A record notes its own size as `bytes`. A project's live records add up to `stored` in `usage:PROJECT`, and new data
-- is refused past its limit. Its retired records add up to `history`, and the oldest are erased early past a share of
-- that limit. So deleting always frees space, and no loop of requests grows Redis without end.

local MIB, DAY_MS = 2 ^ 20, 24 * 3600 * 1000
local TENANT_LIMIT, OPERATOR_LIMIT = 256 * MIB, 4096 * MIB
local HISTORY_SHARE = 1 / 4
-- The bytes that are charged for a record's key and its entries in the indexes.
local RECORD_OVERHEAD = 1024
-- The share of `maxmemory` at which Redis is short of memory. The rest is left for deletes, repairs and streams.
local REDIS_SHORT = 0.9
-- This batch is more than one script can retire, so that erasing keeps up.
local ERASED_AT_ONCE = 32
-- These verbs store no spec, but each makes a job, events and deliveries.
local STARTS = { start = true, restart = true, resume = true }
local KEEPS_REVISIONS = { service = true, template = true }

-- While Redis is short of memory, a retired record is kept only for whoever is waiting on its job.
Budget.SHORT_RETENTION_MS = 5000

local changes, has_retired = {}, {}

local function add(project, total, bytes)
  changes[project] = changes[project] or { stored = 0, history = 0 }
  changes[project][total] = changes[project][total] + bytes
end

local function total_of(project, total)
  local unwritten = changes[project] and changes[project][total] or 0
  return (tonumber(call('HGET', key('usage', project), total)) or 0) + unwritten
end

function Budget.limit(project)
  local mib = Quota.limits(project).stored
  return mib and mib * MIB or project == DEFAULT_PROJECT and OPERATOR_LIMIT or TENANT_LIMIT
end

function Budget.used(project)
  return total_of(project, 'stored')
end

local function set_bytes(record, bytes)
  if record.project == SYSTEM then return end
  add(record.project, record.retired and 'history' or 'stored', bytes - (record.bytes or 0))
  record.bytes = bytes
  Record.save(record)
end

-- How many more times a spec is stored once its containers exist. Each replica or pool member has a copy, and so has
-- each allocation. They are charged in advance, so that a burst of requests cannot get ahead of the count.
local function copies(kind, admission, pool_max)
  if kind == 'service' then return 2 * (admission and admission.replicas or 0) end
  if kind == 'template' then return 2 * (pool_max or 0) end
  return (kind == 'sandbox' or kind == 'flow') and 1 or 0
end

-- A new record counts as a small one until it is measured. A job is never measured, since it stays small.
function Budget.count_new(record)
  set_bytes(record, RECORD_OVERHEAD + 512)
end

function Budget.measure(record)
  if record.project == SYSTEM or record.hidden or record.kind == 'replica' then return end
  local fields, sizes = call('HGETALL', Record.key(record)), {}
  local bytes = RECORD_OVERHEAD + (record.event_bytes or 0)
  for i = 1, #fields, 2 do
    sizes[fields[i]] = #fields[i + 1]
    if not fields[i]:find('^allocation:') then bytes = bytes + #fields[i + 1] end
  end
  local copied = record.state == 'deleted' and 0 or copies(record.kind, record.terms, record.pool_max)
  local spec = (sizes.spec or 0) + (record.kind == 'sandbox' and sizes.base or 0)
  set_bytes(record, bytes + copied * spec)
end

-- `bytes` is the size of the record's own stream of events. The stream counts at its largest, since old events linger.
function Budget.count_events(record, bytes)
  local more = bytes - (record.event_bytes or 0)
  if more <= 0 then return end
  record.event_bytes = bytes
  set_bytes(record, (record.bytes or 0) + more)
end

local function move(record, is_retired)
  local bytes = record.bytes or 0
  set_bytes(record, 0)
  record.retired = is_retired or nil
  set_bytes(record, bytes)
end

function Budget.retire(record, at)
  if record.project == SYSTEM then return end
  move(record, true)
  -- A resource's last job goes after the resource, which refers to it.
  call('ZADD', key('retired', record.project), record.kind == 'job' and at + 1 or at, record.ref)
  has_retired[record.project] = true
end

function Budget.revive(record)
  move(record, false)
  call('ZREM', key('retired', record.project), record.ref)
end

function Budget.erase(record)
  set_bytes(record, 0)
  call('ZREM', key('retired', record.project), record.ref)
end

local function release_expired(project)
  local expiring = key('expiring', project)
  for _, day in ipairs(call('HKEYS', expiring)) do
    if day * DAY_MS <= now then
      add(project, 'stored', -call('HGET', expiring, day))
      call('HDEL', expiring, day)
    end
  end
end

-- Charges for data that is in no record, and that Redis expires by itself.
function Budget.charge_until(project, bytes, expires_at)
  if project == SYSTEM or bytes <= 0 then return end
  add(project, 'stored', bytes)
  if call('HINCRBY', key('expiring', project), math.ceil(expires_at / DAY_MS), bytes) == bytes then
    release_expired(project)
  end
end

local function expired_bytes(project)
  local stored, bytes = call('HGETALL', key('expiring', project)), 0
  for i = 1, #stored, 2 do bytes = bytes + (stored[i] * DAY_MS <= now and stored[i + 1] or 0) end
  return bytes
end

-- The share of `maxmemory` that is in use; nil if there is no such limit, or Redis evicts keys to keep under it.
function Budget.redis_fill()
  local text = redis.pcall('INFO', 'memory')
  local limit = type(text) == 'string' and tonumber(text:match('\nmaxmemory:(%d+)')) or 0
  if limit == 0 or not text:find('\nmaxmemory_policy:noeviction') then return IS_FULL and 1 or nil end
  return (text:match('\nused_memory:(%d+)') - (text:match('\nmem_not_counted_for_evict:(%d+)') or 0)) / limit
end

function Budget.is_redis_short()
  return IS_FULL or (Budget.redis_fill() or 0) >= REDIS_SHORT
end

function Budget.erase_soon()
  Queue.wake_at(Queue.task('retention'), now + Budget.SHORT_RETENTION_MS)
end

local function in_mib(bytes)
  return math.ceil(bytes / MIB) .. 'Mi'
end

local function refusal(project, more, factor)
  local limit, used = Budget.limit(project), Budget.used(project)
  if used + more <= limit * factor then return end
  used = used - expired_bytes(project)
  if used + more <= limit * factor then return end
  return 'quota_exceeded', 'the project\'s quota of stored data is ' .. in_mib(limit) .. '; it uses ' .. in_mib(used)
    .. ', and this needs ' .. in_mib(more) .. ' more. Delete something, or have `quota.stored` raised'
end

-- Why a request that stores little is refused, if it is. Such a request may go up to twice the limit, since a project
-- that is at its limit must still be able to work.
function Budget.overdraft_refusal(project)
  if project ~= SYSTEM then return refusal(project, RECORD_OVERHEAD, 2) end
end

local function sealed_bytes(request)
  local bytes = request.sealed and #cjson.encode(request.sealed) or 0
  for _, secret in ipairs(request.inline or {}) do
    bytes = bytes + (secret.sealed and #cjson.encode(secret.sealed) or 0)
  end
  return bytes
end

-- About how many bytes a request with a spec adds. It is negative for one that frees some.
local function growth(request, checked)
  local record, kind = checked.record, request.kind
  local base = checked.template and #call('HGET', Record.key(checked.template), 'base') or 0
  local copied = copies(kind, request.admission, request.workload and request.workload.pool_max)
  local bytes = (#request.spec + base) * (1 + copied) + sealed_bytes(request)
  if not record then return bytes + RECORD_OVERHEAD end
  local is_kept = KEEPS_REVISIONS[kind] and not checked.metadata_only and request.action ~= 'scale'
  local former = #(call('HGET', Record.key(record), 'spec') or '')
  return bytes - former * ((is_kept and 0 or 1) + copies(kind, record.terms, record.pool_max))
end

-- Why what a request would store does not fit. Deletes, stops and the operator's own kinds always fit.
function Budget.refusal(request, checked)
  if request.project == SYSTEM or not (request.spec or STARTS[request.verb]) then return end
  local more = request.spec and growth(request, checked) or 0
  if more < 0 then return end
  -- A small change, such as taking `protected` off, must be possible in a project that is full.
  if more == 0 or checked.metadata_only and more < RECORD_OVERHEAD then
    return Budget.overdraft_refusal(request.project)
  end
  if Budget.is_redis_short() then
    return 'redis_full', 'Redis is nearly at its `maxmemory`, so nothing new is stored; deletes and stops still work'
  end
  return refusal(request.project, more, 1)
end

-- Records that this script has retired are not erased, since its caller is about to read them.
local function trim_history(project)
  local most = Budget.limit(project) * HISTORY_SHARE
  if total_of(project, 'history') <= most then return end
  for _, ref in ipairs(call('ZRANGEBYSCORE', key('retired', project), '-inf', now - 1, 'LIMIT', 0, ERASED_AT_ONCE)) do
    if not in_isolation(ref, function() Record.purge(ref) end) then call('ZREM', key('retired', project), ref) end
    if total_of(project, 'history') <= most then return end
  end
end

function Budget.flush_totals()
  for project, totals in pairs(changes) do
    for total, change in pairs(totals) do
      if change ~= 0 then call('HINCRBY', key('usage', project), total, change) end
    end
  end
  changes = {}
end

function Budget.flush()
  for project in pairs(has_retired) do trim_history(project) end
  Budget.flush_totals()
end

function Budget.discard()
  changes = {}
end

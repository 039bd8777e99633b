-- Usage. Whatever runs or reserves something has an open meter in `meters:PROJECT`, with its *rate*,
-- `class:millicores:mib:disk`. When the rate or the labels change, the time since the meter opened is added to
-- `metered:PROJECT:DAY`. An entry there has, for each rate, the milliseconds in each hour, and `to`, the time up to
-- which the entry has been counted.

local HOUR_MS, DAY_MS, KEPT_DAYS = 3600 * 1000, 24 * 3600 * 1000, 90
local METERED = { sandbox = true, replica = true, flow = true, service = true }
local RUNNING = { ready = true, unhealthy = true, running = true, draining = true }
-- An entry is charged to the stored bytes only for what a tenant can add to it: large labels, and each change of them.
local PLAIN_ENTRY_BYTES = 1024

local noted = {}

-- Has the record's meter looked at when the script replies.
function Usage.note(record)
  if METERED[record.kind] then noted[record.ref] = record end
end

-- A service is metered only for its volumes; its replicas are metered for the rest.
local function rate_of(record)
  if record.hidden or record.state == 'deleted' or record.state == 'lost' then return nil end
  local class, millicores, mib, disk = 'other', 0, 0, 0
  if record.kind ~= 'service' then
    class = RUNNING[record.state] and 'running' or record.state == 'paused' and 'paused' or class
    for _, group in ipairs(Record.parts(record, 'group')) do
      if group.reserved then millicores, mib = millicores + group.shape.millicores, mib + group.shape.mib end
    end
  end
  for _, volume in ipairs(Volume.owned(record)) do
    local is_reserved = volume.node and not volume.kept and volume.desired ~= 'deleted' and volume.state ~= 'lost'
    disk = disk + (is_reserved and Volume.size(volume) or 0)
  end
  local rate = table.concat({ class, millicores, mib, disk }, ':')
  return rate ~= 'other:0:0:0' and rate or nil
end

local function digest(labels)
  local pairs_of = {}
  for name, value in pairs(labels) do table.insert(pairs_of, cjson.encode({ name, value })) end
  table.sort(pairs_of)
  return redis.sha1hex(table.concat(pairs_of)):sub(1, 12)
end

local function close(project, meter)
  local from = math.max(meter.since, (math.floor(now / DAY_MS) - KEPT_DAYS) * DAY_MS)
  while from < now do
    local day = math.floor(from / DAY_MS)
    local entries, field = key('metered', project, day), meter.id .. ':' .. meter.digest
    local stored = call('HGET', entries, field)
    local entry = stored and cjson.decode(stored)
      or { id = meter.id, resource = meter.resource, labels = meter.labels, rates = {} }
    local hours = entry.rates[meter.rate] or {}
    for hour = 1, 24 do
      local begins = day * DAY_MS + (hour - 1) * HOUR_MS
      hours[hour] = (hours[hour] or 0) + math.max(math.min(now, begins + HOUR_MS) - math.max(from, begins), 0)
    end
    from = math.min(now, (day + 1) * DAY_MS)
    entry.rates[meter.rate], entry.to = hours, from
    local encoded, expires_at = cjson.encode(entry), (day + 1 + KEPT_DAYS) * DAY_MS
    call('HSET', entries, field, encoded)
    call('PEXPIRE', entries, expires_at - now)
    local allowed = math.max(stored and #stored or 0, meter.is_relabelled and 0 or PLAIN_ENTRY_BYTES)
    Budget.charge_until(project, #encoded - allowed, expires_at)
  end
end

function Usage.discard()
  noted = {}
end

function Usage.flush()
  for ref, record in pairs(noted) do
    noted[ref] = nil
    local owner, meters = record.kind == 'replica' and Replica.service(record) or record, key('meters', record.project)
    local stored, rate, labels = call('HGET', meters, record.id), rate_of(record), owner.labels or {}
    local open, of_labels = stored and cjson.decode(stored), rate and digest(labels)
    local has_changed = not open or open.rate ~= rate or open.digest ~= of_labels
    if open and has_changed then close(record.project, open) end
    if rate and has_changed then
      call('HSET', meters, record.id, cjson.encode({
        id = record.id, resource = { kind = owner.kind, id = owner.id, name = owner.name },
        labels = labels, digest = of_labels, rate = rate, since = now,
        is_relabelled = open and open.digest ~= of_labels or nil,
      }))
    elseif open and not rate then
      call('HDEL', meters, record.id)
    end
  end
end

-- A new tenant must not see the usage of an old tenant of the same name.
function Usage.erase(project)
  for days = 0, KEPT_DAYS do call('DEL', key('metered', project, math.floor(now / DAY_MS) - days)) end
end

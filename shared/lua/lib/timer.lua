-- A resource's expiry, a sandbox's or a service's `idle` action, and a volume's backup. `timers` has each resource
-- by when the soonest of them may be due.

-- Sidecars look at the queue this often anyway, and learn of later timers then.
local LOOK_INTERVAL_MS = 5000
local REPORT_RECHECK_MS = 100
local SILENT_GATEWAY_RECHECK_MS = 60 * 1000

function Timer.is_running(record)
  return record.state == 'ready' or record.state == 'unhealthy' or record.state == 'degraded'
end

-- A `ttl` of zero, like nil, means that the record never expires.
function Timer.set_ttl(record, ttl)
  record.expires_at = ttl and ttl > 0 and now + ttl or nil
end

local function idle_at(record)
  local idle = record.terms and record.terms.idle
  if idle and idle.after > 0 and Timer.is_running(record) and not record.idle_check and not record.asleep then
    return (record.active_at or now) + idle.after
  end
end

local function expires_at(record)
  return not Sandbox.is_protected(record) and record.expires_at or math.huge
end

function Timer.arm(record)
  Record.save(record)
  local at = math.min(expires_at(record), idle_at(record) or math.huge, record.backup_at or math.huge)
  if at == math.huge or record.hidden or record.desired == 'deleted' then
    return call('ZREM', key('timers'), record.ref)
  end
  call('ZADD', key('timers'), at, record.ref)
  if at < now + LOOK_INTERVAL_MS then Queue.hint() end
end

-- Notes activity.
function Timer.touch(record)
  record.active_at, record.idle_since = now, nil
  Timer.arm(record)
end

-- `probed` is true once the record's `idle.busy` probe has said that it is not busy.
function Timer.judge_idleness(record, probed)
  if (idle_at(record) or math.huge) > now then return Timer.arm(record) end
  if next(record.execs or {}) or Job.unfinished(record) then return Timer.touch(record) end
  record.idle_since = record.idle_since or now
  if record.has_route and Route.awaits_reports(record.idle_since) then
    Record.save(record)
    return call('ZADD', key('timers'), now + REPORT_RECHECK_MS, record.ref)
  end
  -- A pause loses nothing, but every other action ends processes that may be serving.
  if record.has_route and record.terms.idle.action ~= 'pause' and Route.may_be_served_unseen(record) then
    record.idle_since = nil
    Record.save(record)
    return call('ZADD', key('timers'), now + math.min(record.terms.idle.after, SILENT_GATEWAY_RECHECK_MS), record.ref)
  end
  if Kinds[record.kind].idle then return Kinds[record.kind].idle(record) end
  local action = record.terms.idle.action
  if action == 'delete' and Sandbox.is_protected(record) then action = 'stop' end
  if probed or not record.terms.idle.has_probe then return Resource.order(record, action, 'idle') end
  record.idle_check = true
  Queue.wake(record)
  Timer.arm(record)
end

local function fire(record)
  if record and expires_at(record) <= now then
    Resource.order(record, 'delete', 'ttl')
  elseif record and (record.backup_at or math.huge) <= now then
    Snapshot.back_up(record)
  elseif record then
    Timer.judge_idleness(record, false)
  end
end

function Timer.fire_due(limit)
  for _, ref in ipairs(call('ZRANGEBYSCORE', key('timers'), '-inf', now, 'LIMIT', 0, limit)) do
    call('ZREM', key('timers'), ref)
    if not in_isolation(ref, function() fire(Record.get(ref)) end) then
      call('ZADD', key('timers'), now + DAMAGED_RETRY_MS, ref)
    end
  end
end

-- A sandbox's `ttl` and `idle` action. `timers` has each sandbox by when the sooner of them may be due.

local FIRED_AT_ONCE = 100
-- Sidecars look this often anyway, and learn of later timers then.
local LOOK_INTERVAL_MS = 5000

function Timer.is_running(record)
  return record.state == 'ready' or record.state == 'unhealthy'
end

-- Zero, like nil, is never.
function Timer.set_ttl(record, ttl)
  record.expires_at = ttl and ttl > 0 and now + ttl or nil
end

local function idle_at(record)
  local idle = record.terms and record.terms.idle
  if idle and idle.after > 0 and Timer.is_running(record) and not record.idle_check then
    return (record.active_at or now) + idle.after
  end
end

function Timer.arm(record)
  Record.save(record)
  local at = math.min(record.expires_at or math.huge, idle_at(record) or math.huge)
  if at == math.huge or record.hidden or record.desired == 'deleted' then
    return call('ZREM', key('timers'), record.ref)
  end
  call('ZADD', key('timers'), at, record.ref)
  if at < now + LOOK_INTERVAL_MS then Queue.hint() end
end

-- Notes activity.
function Timer.touch(record)
  record.active_at = now
  Timer.arm(record)
end

-- `probed` once its `idle.busy` probe has said that it is not busy.
function Timer.judge_idleness(record, probed)
  if (idle_at(record) or math.huge) > now then return Timer.arm(record) end
  if next(record.execs or {}) or Job.unfinished(record) then return Timer.touch(record) end
  if probed or not record.terms.idle.has_probe then return Resource.order(record, record.terms.idle.action, 'idle') end
  record.idle_check = true
  Queue.wake(record)
  Timer.arm(record)
end

function Timer.fire_due()
  for _, ref in ipairs(call('ZRANGEBYSCORE', key('timers'), '-inf', now, 'LIMIT', 0, FIRED_AT_ONCE)) do
    local record = Record.get(ref)
    call('ZREM', key('timers'), ref)
    if record and (record.expires_at or math.huge) <= now then
      Resource.order(record, 'delete', 'ttl')
    elseif record then
      Timer.judge_idleness(record, false)
    end
  end
end

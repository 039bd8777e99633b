-- The queue holds refs by due time, in lanes. A ref is in its lane or in `leases`, never in both. `holders` has each
-- lease's token, followed by `!` once the holder may write no more. `deferred` has the wake-ups that came during a
-- lease.

local Queue = {}
local LEASES, HOLDERS, DEFERRED = prefix .. 'v2:leases', prefix .. 'v2:holders', prefix .. 'v2:deferred'

local is_work_due, interrupted = false, {}
-- The refs whose leases this script ends: as a list, with each one's lane and due time, and as a set.
local released, next_looks, is_released = {}, {}, {}

-- Nothing while the lease is good; otherwise `interrupted` or `lost`.
function Queue.standing(ref, token)
  local holder = call('HGET', HOLDERS, ref)
  if holder == token then return false end
  return holder == token .. '!' and 'interrupted' or 'lost'
end

local function schedule(ref, lane, at)
  Lane.add(lane, ref, at)
  is_work_due = is_work_due or at <= now
end

-- Has the ref looked at by `at` or by now, or as soon after as its holder is done. An earlier due time stands.
function Queue.wake(ref, lane, at)
  at = tonumber(at) or now
  if call('HEXISTS', HOLDERS, ref) == 1 then return call('ZADD', DEFERRED, 'LT', at, ref) end
  schedule(ref, lane or call('HGET', prefix .. 'v2:record:' .. ref, 'lane') or 'v2:due', at)
end

-- Has the ref's holder, if it has one, write no more. With `is_urgent` the holder is told at once.
function Queue.interrupt(ref, is_urgent)
  local holder = call('HGET', HOLDERS, ref)
  if not holder or is_released[ref] then return end
  if holder:sub(-1) ~= '!' then call('HSET', HOLDERS, ref, holder .. '!') end
  if is_urgent then interrupted[#interrupted + 1] = ref end
end

-- Ends a lease, when the script concludes. `at` is when the ref is next due: a time, `now`, `woken` (only if it is), or
-- `never`.
function Queue.release(ref, lane, at)
  released[#released + 1] = ref
  next_looks[#released], is_released[ref] = { lane, at }, true
end

local function end_leases()
  call('HDEL', HOLDERS, unpack(released))
  call('ZREM', LEASES, unpack(released))
  local has_deferred = call('EXISTS', DEFERRED) == 1
  for i, ref in ipairs(released) do
    local lane, at = unpack(next_looks[i])
    local woken = has_deferred and tonumber(call('ZSCORE', DEFERRED, ref))
    if woken then call('ZREM', DEFERRED, ref) end
    local due = math.min(at == 'now' and now or tonumber(at) or math.huge, woken or math.huge)
    if due < math.huge and at ~= 'never' then schedule(ref, lane, due) end
  end
end

-- Has sidecars look at the queue.
function Queue.hint()
  is_work_due = true
end

-- A message is only a hint, so an ACL that bars the channel must not fail the script.
function Queue.publish(channel, message)
  redis.pcall('PUBLISH', prefix .. channel, message)
end

function Queue.conclude()
  if released[1] then end_leases() end
  if is_work_due or interrupted[1] then Queue.publish('wake', table.concat(interrupted, ' ')) end
end

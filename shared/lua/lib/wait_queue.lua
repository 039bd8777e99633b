-- Refs that wait for the same thing stand in a wait queue. Only the first is woken, and whoever leaves wakes the next.
-- So a wake-up is never lost, and costs the same however long the wait queue is.
--
-- Projects take turns. `waiters:PROJECT:NAME` has a project's waiters, oldest first. Only the first of those has a
-- place in `waiting:NAME`; the others are behind everyone there until it leaves.

local WaitQueue = {}

local function keys_of_wait_queue(name, ref)
  return prefix .. 'v2:waiting:' .. name, prefix .. 'v2:waiters:' .. project_of(ref) .. ':' .. name
end

function WaitQueue.join(name, ref)
  local all, own = keys_of_wait_queue(name, ref)
  local place = Sequence.next()
  if call('ZADD', own, 'NX', place, ref) == 0 then return end
  call('ZADD', all, call('ZCARD', own) == 1 and place or '+inf', ref)
end

function WaitQueue.wake_first(name)
  local first = call('ZRANGE', prefix .. 'v2:waiting:' .. name, 0, 0)[1]
  if first then Queue.wake(first) end
  return first
end

-- `listing` is a hash that lists the wait queue while it has waiters.
function WaitQueue.leave(name, ref, listing)
  local all, own = keys_of_wait_queue(name, ref)
  call('ZREM', all, ref)
  call('ZREM', own, ref)
  local successor = call('ZRANGE', own, 0, 0)[1]
  if successor then call('ZADD', all, 'LT', Sequence.next(), successor) end
  if WaitQueue.wake_first(name) or not listing then return end
  call('HDEL', prefix .. listing, name)
  call('HDEL', prefix .. 'v2:outlook', name)
end

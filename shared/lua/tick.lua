-- The minute tick: frees expired leases, takes a sample and enqueues maintenance, once a minute
-- however often it is delivered.
-- In:  minute (since the epoch, as scheduled), tasks (names)
-- Out: {leases_freed}, or nothing for a repeat

local TICK_MEMORY_MS = 2 * 3600 * 1000
local SAMPLES_KEPT = 24 * 60

if not call('SET', key('tick', args.minute), 1, 'NX', 'PX', TICK_MEMORY_MS) then return reply() end

local leases_freed = Queue.free_expired_leases()

local pass = call('HGET', key('record', Record.ref(SYSTEM, 'task', 'heartbeat')), 'status')
local seen = pass and cjson.decode(pass).report or {}
local function amounts(suffix)
  local found = Node.nothing()
  for name in pairs(found) do found[name] = seen[name .. suffix] or 0 end
  return found
end
local sample = { at = now, queue = Queue.readings(), capacity = amounts(''), allocated = amounts('_allocated') }
call('RPUSH', key('history'), cjson.encode(sample))
call('LTRIM', key('history'), -SAMPLES_KEPT, -1)

for _, name in ipairs(args.tasks) do
  Queue.wake(Queue.task(name))
end
call('HINCRBY', META, 'ticks', 1)
call('HSET', META, 'last_tick', now)
return reply({ leases_freed = leases_freed })

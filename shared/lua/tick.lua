-- The minute tick: frees expired leases and enqueues maintenance, once a minute however often it
-- is delivered.
-- In:  minute (since the epoch, as scheduled), tasks (names)
-- Out: {leases_freed}, or nothing for a repeat

local TICK_MEMORY_MS = 2 * 3600 * 1000

if not call('SET', key('tick', args.minute), 1, 'NX', 'PX', TICK_MEMORY_MS) then return reply() end

local leases_freed = Queue.free_expired_leases()
for _, name in ipairs(args.tasks) do
  Queue.wake(Queue.task(name))
end
call('HINCRBY', META, 'ticks', 1)
call('HSET', META, 'last_tick', now)
return reply({ leases_freed = leases_freed })

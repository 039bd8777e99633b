-- Stores a holder's intent before it acts, and admits the holder to the semaphores that the act needs.
-- In:  lease, changes, semaphores [{name, limit}]
-- Out: the name of a semaphore that is full, if one is. The resource then stands in that semaphore's wait queue.

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)
local full = Semaphore.hold(record, args.semaphores)
if full then WaitQueue.join(record, { name = full.name, phase = args.changes.phase }) end
return reply(full and full.name)

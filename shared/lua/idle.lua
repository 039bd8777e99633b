-- Takes the answer of a sandbox's `idle.busy` probe. Unless the sandbox is busy, or has been used meanwhile, its idle
-- action follows, which interrupts the lease holder.
-- In:  lease, changes, busy

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)
record.idle_check = nil
if args.busy then Timer.touch(record) else Timer.judge_idleness(record, true) end
return reply()

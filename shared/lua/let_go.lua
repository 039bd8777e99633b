-- Ends a snapshot's hold once its volume has been read, so that whatever mounts the volume may run again.
-- In:  lease, changes

local snapshot, refusal = Holder.fence()
if not snapshot then return refusal end

Holder.apply_changes(snapshot)
Snapshot.let_go(snapshot)
snapshot.lease.holds = nil
Record.save(snapshot)
return reply()

-- Tells a snapshot's lease holder where its volume is, and with `begin` holds still whatever mounts the volume.
-- In:  lease, changes, begin
-- Out: {node, condition, allocations (those to freeze), busy (what mounts the volume cannot be held now)}; or nothing
--      if the volume is on no node

local snapshot, refusal = Holder.fence()
if not snapshot then return refusal end

Holder.apply_changes(snapshot)

local volume = Record.get(snapshot.resource.ref)
local home = volume and volume.desired ~= 'deleted' and Volume.home(volume)
if not home then return reply() end

local answer, containers = { node = home.node, condition = Node.condition(Node.get(home.node.id)) }, {}
-- A sandbox that is being archived needs no hold: it is stopped, and calls the snapshot off before it starts again.
local holder = not snapshot.live and snapshot.purpose ~= 'archive' and Volume.holder(volume)
if not args.begin then
  answer.busy = holder and Job.unfinished(holder) and true or nil
  return reply(answer)
end

snapshot.begun_at = now
Record.save(snapshot)
answer.busy = holder and not Snapshot.hold(snapshot, holder) or nil
for _, allocation in ipairs(holder and Record.parts(holder, 'allocation') or {}) do
  local is_mounted = Volume.is_listed(volume, allocation)
  if is_mounted and allocation.node.id == home.node.id then table.insert(containers, allocation) end
end
answer.allocations = unless_empty(containers)
return reply(answer)

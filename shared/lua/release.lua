-- Gives a group's reservation back. A group with no allocation left is forgotten, and taken off its node.
-- In:  lease, changes, group (an id), keep (the group stays on its node even so, for its volumes)

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)

local group = Record.part(record, 'group', args.group)
if not group then return reply() end

local is_forgotten = not args.keep
for _, allocation in ipairs(Record.parts(record, 'allocation')) do
  is_forgotten = is_forgotten and allocation.group ~= group.id
end

local node = Node.get(group.node.id)
Usage.note(record)
if is_forgotten then
  if group.disk then Volume.reserve(record, group, 0) end
  Record.erase_part(record, 'group', group.id)
  call('HDEL', key('groups', node.id), group.id)
end
if group.reserved then
  call('HDEL', key('vacating', node.id), group.id)
  if not (is_forgotten and record.kind == 'replica' and Replica.transfer_reservation(record, group)) then
    group.reserved = false
    if not is_forgotten then Record.save_part(record, 'group', group) end
    Node.reserve(node, group.shape, -1)
    if record.hidden then Pool.note_reservation(record, node, false) end
    Node.offer_capacity(node)
  end
end
if not is_forgotten then return reply() end

if group.subnet then call('SREM', key('subnets', node.id), group.subnet) end
Volume.leave_behind(record, group)
Fleet.note_departure(node, record)
if Job.unfinished(node) and not Node.is_open(node) then Queue.wake(node) end
return reply()

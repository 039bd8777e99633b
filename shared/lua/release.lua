-- Gives a group's reservation back. A group with no allocation left is forgotten, and unpinned.
-- In:  lease, changes, group (an id), keep (it stays pinned even so, for its volumes)

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)

local group = Record.part(record, 'group', args.group)
if not group then return reply() end

local node = Node.get(group.node.id)
if group.reserved then
  group.reserved = false
  Record.save_part(record, 'group', group)
  Node.book(node, group.shape, -1)
  call('HDEL', key('vacating', node.id), group.id)
  if record.hidden then Pool.note_room(record, node, false) end
  Node.offer_room(node)
end

if args.keep then return reply() end
for _, allocation in ipairs(Record.parts(record, 'allocation')) do
  if allocation.group == group.id then return reply() end
end
Record.erase_part(record, 'group', group.id)
call('HDEL', key('groups', node.id), group.id)
Volume.leave_behind(record, group)
Fleet.note_departure(node, record)
if Job.unfinished(node) and not Node.is_open(node) then Queue.wake(node) end
return reply()

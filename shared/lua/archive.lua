-- Archives a stopped sandbox's volumes, or a volume that has no owner, so that they live only in the snapshot store.
-- The script is called until their snapshots are ready, and then gives up their copies on the node.
-- In:  lease, changes, group (an id; for a sandbox)
-- Out: {waiting (for what)}, {failed (an error)}, or {done = {groups}}

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)

local group = args.group and Record.part(record, 'group', args.group)
local volumes, waiting = group and {} or { record }, nil
for _, listed in pairs(group and group.volumes or {}) do
  if listed.made then table.insert(volumes, Volume.get(record.project, listed.id)) end
end

for _, volume in ipairs(volumes) do
  local snapshot = Record.get(volume.archiving)
  if not snapshot or snapshot.desired == 'deleted' then
    snapshot = Snapshot.take(volume, 'archive')
    volume.archiving = snapshot.ref
    Record.save(volume)
  elseif snapshot.state == 'failed' then
    Snapshot.call_off_archive(volume)
    return reply({ failed = snapshot.error or { code = 'cancelled', message = 'its snapshot was cancelled' } })
  end
  if snapshot.state ~= 'ready' then
    local why = snapshot.waiting_for and ', which waits for ' .. snapshot.waiting_for or ''
    waiting = 'a snapshot of volume `' .. volume.name .. '`' .. why
  end
end
if waiting then return reply({ waiting = waiting }) end

for _, volume in ipairs(volumes) do
  Snapshot.set_restore_source(volume, Record.get(volume.archiving))
  Volume.place(volume, Volume.home(volume).node, group and 'left' or 'stale')
  volume.archiving, volume.node, volume.is_away = nil, nil, nil
  if group then PendingVolumes.add(record, volume) end
end
if group then PendingVolumes.give_up(record, group) end
return reply({ done = { groups = unless_empty(Record.parts(record, 'group')) } })

-- Makes a group's copies the homes of its volumes, once they have been filled and checked.
-- In:  lease, changes, group (an id)
-- Out: {groups}

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)
PendingVolumes.arrive(record, Record.part(record, 'group', args.group))
return reply({ groups = Record.parts(record, 'group') })

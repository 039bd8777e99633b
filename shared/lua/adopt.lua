-- Registers a volume or a snapshot that an earlier installation left.
-- In:  project, id, owner {kind, id, name}, dry_run, and one of
--      volume {name, node {id, name}, restore_source (a snapshot's id)};
--      snapshot {name, volume, purpose, labels, status}
-- Out: 'adopted', 'known' or 'no_project'

local kind = args.volume and 'volume' or 'snapshot'
local known = Record.get(Record.ref(args.project, kind, args.id))
-- The volume was adopted as archived before its node was added, and has been written to since that snapshot.
if known and known.kept and known.seed and args.volume.node and Node.get(args.volume.node.id) then
  if not args.dry_run then
    Snapshot.set_restore_source(known, nil)
    Volume.place(known, args.volume.node)
  end
  return reply('adopted')
end
if known then return reply('known') end
if args.project ~= DEFAULT_PROJECT and not Record.find(SYSTEM, 'project', args.project) then
  return reply('no_project')
end
local found = args.volume or args.snapshot
local snapshot = found.restore_source and Record.get(Record.ref(args.project, 'snapshot', found.restore_source))
if args.dry_run then return reply('adopted') end
if found.restore_source and not snapshot or found.node and not Node.get(found.node.id) then
  return refuse('not_found', 'what held volume ' .. args.id .. ' has been deleted meanwhile')
end

local function pointer(name)
  name.ref = Record.ref(args.project, name.kind, name.id)
  return name
end

local record = Record.create(args.project, kind, args.id, {
  name = found.name, resource = pointer(found.volume or args.owner), generation = 1, desired = 'running',
})
if args.volume then
  record.kept, record.made, record.policy = 'retained', true, {}
  if snapshot then Snapshot.set_restore_source(record, snapshot) else Volume.place(record, found.node) end
  Volume.review(record)
else
  record.purpose, record.taken_of = found.purpose, pointer(args.owner)
  call('HSETNX', key('names', args.project, kind), record.name, record.id)
  call('HSET', Record.key(record), 'status', found.status)
  Record.set_labels(record, found.labels)
  Record.set_state(record, 'ready')
end
return reply('adopted')

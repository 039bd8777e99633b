-- One resource.
-- In:  project, kind, target (id or name)
-- Out: the resource's view

local record = Record.find(args.project, args.kind, args.target)
if not record then return Record.not_found(args.kind, args.target) end
return reply(Record.view(record))

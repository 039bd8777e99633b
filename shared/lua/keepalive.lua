-- Notes activity on a sandbox, and may set when it expires.
-- In:  project, target, ttl (from now; 0 for never)
-- Out: the sandbox's view

local record = Record.find(args.project, 'sandbox', args.target)
if not record then return Record.not_found('sandbox', args.target) end
if record.desired == 'deleted' then return refuse('deleted', 'sandbox `' .. args.target .. '` has been deleted') end

if args.ttl then Timer.set_ttl(record, args.ttl) end
Timer.touch(record)
return reply(Record.view(record))

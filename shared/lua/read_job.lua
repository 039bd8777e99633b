-- One job, with its resource.
-- In:  projects (those the caller may see), id, watch
-- Out: {job, view}; no view once the resource's retention has ended

local job = Job.find(args.projects, args.id)
if not job then return Record.not_found('job', args.id) end
if args.watch then Job.watch(job) end
local record = Record.get(job.resource.ref)
return reply({ job = job, view = record and Record.view(record, job) })

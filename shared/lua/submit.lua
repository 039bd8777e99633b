-- Stores what a user wants of a resource, with a job for it, and marks the resource due.
-- In:  a request (see lib/resource.lua), dry_run, watch, idempotency, actor
-- Out: {change = created | updated | unchanged, view}; for a dry run {change, previous (the spec), deploy}

local repeated = not args.dry_run and Idempotency.repeated()
if repeated then return repeated end

local checked = Resource.check(args)
if checked.refused then return cjson.encode(checked) end
if args.dry_run then
  local previous = checked.record and call('HGET', Record.key(checked.record), 'spec') or nil
  return reply({ change = checked.change, previous = previous, deploy = checked.plan })
end

local record, job = Resource.apply(args, checked)
return Idempotency.answer(record, job, checked.change)

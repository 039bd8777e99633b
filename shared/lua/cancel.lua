-- Cancels an unfinished job and parks its generation. A sidecar then tidies what was half done.
-- In:  projects, id, idempotency
-- Out: {change, view}

local repeated = Idempotency.repeated()
if repeated then return repeated end

local job = Job.find(args.projects, args.id)
local record = job and Record.get(job.resource.ref)
if not record then return Record.not_found('job', args.id) end
if job.state == 'cancelled' then return Idempotency.answer(record, job, 'unchanged') end
if not Job.is_unfinished(job) then return refuse('job_ended', 'the job has already ended as ' .. job.state) end
if job.action == 'delete' then return refuse('not_cancellable', 'a delete cannot be cancelled') end
if Resource.hook(record.kind, 'is_committed', record) then
  return refuse('not_cancellable', 'what this job does can no longer be called off; make another request instead')
end

Job.finish(job, 'cancelled')
if job.action == 'drain' then
  record.scheduling, record.retiring_since, record.may_reopen = 'cordoned', nil, nil
  Event.note(record, 'cordoned')
end
Queue.park(record, record.error)
Queue.interrupt(record)
return Idempotency.answer(record, job, 'updated')

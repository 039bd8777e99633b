-- Queues a failed or cancelled job again, with fresh attempts.
-- In:  projects, id, watch, idempotency
-- Out: {change, view}

local repeated = Idempotency.repeated()
if repeated then return repeated end

local job = Job.find(args.projects, args.id)
local record = job and Record.get(job.resource.ref)
if not record then return Record.not_found('job', args.id) end
if job.state ~= 'failed' and job.state ~= 'cancelled' then
  return refuse('not_retryable', 'only a failed or cancelled job can be retried, and this one is ' .. job.state)
end
if record.kind == 'flow' or record.kind == 'rollout' then
  return refuse('not_retryable', 'a ' .. record.kind .. ' runs once; submit it again')
end
if record.job ~= job.ref then
  return refuse('not_retryable', 'the ' .. record.kind .. ' has had a newer request since this job')
end

local overdrawn, why = Budget.overdraft_refusal(record.project)
if overdrawn then return refuse(overdrawn, why) end

local demand = record.desired == 'running' and Resource.hook(record.kind, 'demand', record)
if demand then
  local code, message = Quota.refusal(record.project, record, demand)
  if code then return refuse(code, message) end
  Quota.raise(record, demand)
end

call('DEL', Job.end_signal(job))
job.attempts, job.failures, job.lost_leases = 0, 0, 0
job.error, job.finished_at, job.phase = nil, nil, nil
Job.requeue(job)
record.parked, record.error = nil, nil
if job.action == 'drain' then
  record.scheduling = 'draining'
  Node.wake_resources(record)
elseif job.action ~= 'update' then
  Record.set_state(record, job.resource_state)
elseif record.state == 'failed' and record.kind == 'sandbox' then
  Record.set_state(record, 'pending')
end
Resource.hook(record.kind, 'retried', record)
Route.touch(record)
Queue.interrupt(record)
if record.kind == 'node' then Node.offer_capacity(record) end
return Idempotency.answer(record, job, 'updated')

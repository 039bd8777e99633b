-- Records a failed attempt.
-- In:  lease, changes, error, permanent, jitter (0 to 1)
-- Out: 'retrying': the lease has ended, and the resource is due after a back-off; or
--      'parked': there will be no retry. The holder keeps the lease to tidy up, and the job ends
--      when it settles, so that whoever waits for the job finds the reservation already freed.

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)
WaitQueue.leave(record)

local job = Job.unfinished(record)
-- Deleting, and tidying up, are retried without limit.
local may_give_up = record.desired ~= 'deleted' and not record.parked

if job and record.parked then
  Job.finish(job, 'failed', record.error or args.error)
elseif job then
  job.failures, job.error = job.failures + 1, args.error
  Record.save(job)
end

if may_give_up and (args.permanent or job and job.failures >= (job.max_attempts or math.huge)) then
  if PendingUpdate.fall_back(record, args.error) then
    Queue.release(record, now)
    return reply('retrying')
  end
  record.waiting_for = nil
  Queue.park(record, args.error)
  return reply('parked')
end

if job and Job.is_unfinished(job) then Job.requeue(job) end
record.waiting_for = 'another try: ' .. args.error.message
Queue.release(record, Queue.back_off(record, args.jitter))
return reply('retrying')

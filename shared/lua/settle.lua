-- Ends leases, at no cost in attempts. Each ending is stored whole before the next is begun.
-- In:  endings [{lease, changes, outcome, after_ms, reason (what it waits for), in_wait_queue}]. An outcome is one of
--      done       the job ends; due again after `after_ms`, if that is given
--      waiting    the job goes on; due again after `after_ms`, or sooner if `in_wait_queue` and woken
--      hand_back  due again at once. This is the only outcome that an interrupted holder may choose.
-- Out: for each ending, whether the lease was still held

local function settle()
  local record = Holder.leased(args.lease)
  if not record then return false end

  local job = Job.unfinished(record)
  local outdated = Holder.is_outdated(record, args.lease)
  if not outdated then Holder.apply_changes(record) end

  if outdated or args.outcome == 'hand_back' then
    if job then Job.requeue(job) end
    Queue.release(record, now)
    return true
  end

  if not args.in_wait_queue then WaitQueue.leave(record) end
  record.waiting_for = args.reason

  -- A flow's job lasts as long as the flow does, so only leases that are lost in a row count against the job.
  if job and record.kind == 'flow' and job.lost_leases > 0 then
    job.lost_leases = 0
    Record.save(job)
  end

  if args.outcome == 'done' then
    record.failures = nil
    local failure = record.parked and record.error or nil
    if job then Job.finish(job, failure and 'failed' or 'succeeded', failure) end
  end

  if record.state == 'deleted' then
    record.lease.again, record.lease.due = nil, nil
    Resource.finalize(record)
  elseif record.kind == 'delivery' and args.outcome == 'done' then
    Record.retire(record.ref)
  elseif args.outcome == 'done' then
    Budget.measure(record)
  end

  Queue.release(record, args.after_ms and now + args.after_ms)
  Resource.hook(record.kind, 'settled', record, args.outcome)
  return true
end

local were_held = {}
for i, ending in ipairs(args.endings) do
  args = ending
  were_held[i] = settle()
  commit()
end
return reply(were_held)

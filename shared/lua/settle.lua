-- Ends a lease, at no cost in attempts.
-- In:  lease, changes, outcome: one of
--      done       the job ends; due again after `after_ms`, if that is given
--      waiting    the job goes on; due again after `after_ms`, or sooner if `in_line` and woken
--      hand_back  due again at once. The only one that an interrupted holder may choose.

local record = Holder.leased(args.lease)
if not record then return refuse('lease_lost', 'the lease has ended') end

local job = Job.unfinished(record)
local outdated = Holder.is_outdated(record, args.lease)
if not outdated then Holder.apply_changes(record) end

if outdated or args.outcome == 'hand_back' then
  if job then Job.requeue(job) end
  Queue.release(record, now)
  return reply()
end

if not args.in_line then Line.leave(record) end
record.waiting_for = args.reason

if args.outcome == 'done' then
  record.failures = nil
  local failure = record.parked and record.error or nil
  if job then Job.finish(job, failure and 'failed' or 'succeeded', failure) end
end

if record.state == 'deleted' then
  record.lease.again, record.lease.due = nil, nil
  Resource.bury(record)
elseif record.kind == 'delivery' and args.outcome == 'done' then
  Record.retire(record.ref)
end

Queue.release(record, args.after_ms and now + args.after_ms)
Resource.hook(record.kind, 'settled', record, args.outcome)
return reply()

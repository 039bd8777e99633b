-- Writes by the holder of a lease. Each of their scripts takes
--   lease    {ref, token, generation}
--   changes  {state, status, phase, progress, park, reason, mounted, last_logs, image}: what the holder has
--            learnt since its last write

-- The record, if the caller still holds its lease.
function Holder.leased(lease)
  local record = Record.get(lease.ref)
  return record and record.lease and record.lease.token == lease.token and record or nil
end

function Holder.is_outdated(record, lease)
  return record.generation ~= lease.generation or record.lease.interrupted == true
end

-- The record if the caller may write to it; otherwise nil and the refusal.
function Holder.fence()
  local record = Holder.leased(args.lease)
  if not record then return nil, refuse('lease_lost', 'the lease has ended') end
  if Holder.is_outdated(record, args.lease) then return nil, refuse('interrupted', 'the resource has changed') end
  return record
end

function Holder.apply_changes(record)
  local changes = args.changes
  if changes.status then call('HSET', Record.key(record), 'status', changes.status) end
  if changes.last_logs and not record.hidden then call('HSET', Record.key(record), 'last_logs', changes.last_logs) end
  if changes.mounted then Volume.mark_made(record, Record.part(record, 'allocation', changes.mounted)) end
  if changes.image then Image.note_usable(changes.image.node, changes.image.image, record.project) end
  for id, progress in pairs(changes.progress) do
    local allocation = Record.part(record, 'allocation', id)
    if allocation then
      allocation.progress = progress
      Record.save_part(record, 'allocation', allocation)
    end
  end
  if changes.phase then
    local job = Job.unfinished(record)
    -- Tidying up after a failure does not move the job on from the phase that failed.
    if job and not record.parked then Job.set_phase(job, changes.phase) end
    if record.line and record.line.phase ~= changes.phase then
      record.waiting_for = nil
      Line.leave(record)
    end
  end
  if changes.park then Queue.park(record, changes.park.error) end
  local previous = record.state
  if changes.state and changes.state ~= previous then
    Record.set_state(record, changes.state)
    Resource.hook(record.kind, 'observed', record, previous)
  end
end

-- Writes by the holder of a lease. Each script that makes such a write takes
--   lease    {ref, token, generation}
--   changes  {state, status, phase, progress, park, reason, mounted, last_logs, last_task, image, backend, stage,
--            results}: what the holder has learnt since its last write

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

local function is_same_backend(new, old)
  return old and new.node == old.node and new.ports == old.ports
end

-- A replica's logs are kept with its service, so that they outlast the replica.
local function keep_logs(record, logs, task)
  if record.kind == 'flow' then return call('HSET', Record.key(record), 'last_logs:' .. task, logs) end
  if record.kind ~= 'replica' then return call('HSET', Record.key(record), 'last_logs', logs) end
  Replica.keep_logs(record, task, logs)
end

function Holder.apply_changes(record)
  local changes = args.changes
  if changes.status then call('HSET', Record.key(record), 'status', changes.status) end
  if changes.last_logs and not record.hidden then keep_logs(record, changes.last_logs, changes.last_task) end
  if changes.backend and not is_same_backend(changes.backend, record.backend) then
    record.backend = changes.backend
    Record.save(record)
    Route.touch(record)
  end
  if changes.stage then
    record.stage = changes.stage
    Record.save(record)
  end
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
      WaitQueue.leave(record)
    end
  end
  if changes.park then Queue.park(record, changes.park.error) end
  local previous = record.state
  if changes.state and changes.state ~= previous then
    Record.set_state(record, changes.state)
    Resource.hook(record.kind, 'observed', record, previous)
  end
end

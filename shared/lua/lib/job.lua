-- Jobs: the handle on one request.
--
--   queued <--> running --> succeeded
--      |           |------> failed ------+--> queued, by hand
--      +-----------+------> cancelled ---+
--      +-----------+------> superseded

Job.DEFAULT_ATTEMPTS = 3

local MAX_PHASES = 50
-- A job's end signal lasts longer than the longest `?wait=`.
local END_SIGNAL_MS = 120000

function Job.is_unfinished(job)
  return job.state == 'queued' or job.state == 'running'
end

function Job.unfinished(record)
  local job = Record.get(record.job)
  return job and Job.is_unfinished(job) and job or nil
end

function Job.find(projects, id)
  for _, project in ipairs(projects) do
    local job = Record.get(Record.ref(project, 'job', id))
    if job and not job.hidden then return job end
  end
end

function Job.requeue(job)
  Record.set_state(job, 'queued')
  Record.save(job)
end

-- Has the job's end signalled on a stream, which an edge can block on.
function Job.watch(job)
  if Job.is_unfinished(job) and not job.watched then
    job.watched = true
    Record.save(job)
  end
end

function Job.end_signal(job)
  return key('ended', job.ref)
end

function Job.finish(job, state, failure)
  job.error, job.finished_at = failure, now
  Record.set_state(job, state)
  if job.watched then
    call('XADD', Job.end_signal(job), 'MAXLEN', 1, '*', 'state', state)
    call('PEXPIRE', Job.end_signal(job), END_SIGNAL_MS)
  end
end

-- Gives the resource a new generation and the job for that generation. An unfinished job is superseded. A resource's
-- newest job is kept for as long as the resource. An `immediate` job ends here, and has no events unless it is
-- `announced`.
function Job.begin(record, action, request)
  local previous = Record.get(record.job)
  if previous then
    if Job.is_unfinished(previous) then Job.finish(previous, 'superseded') end
    Record.retire(previous.ref)
  end
  record.generation = record.generation + 1
  local job = Record.create(record.project, 'job', request.job_id, {
    immediate = request.immediate and not request.announced or nil,
    hidden = record.hidden or record.kind == 'replica' or nil,
    resource = Record.pointer(record),
    action = action,
    generation = record.generation,
    resource_state = record.state,
    attempts = 0,
    failures = 0,
    lost_leases = 0,
    max_attempts = action ~= 'delete' and request.max_attempts or nil,
  })
  if request.immediate then Job.finish(job, 'succeeded') else Record.set_state(job, 'queued') end
  record.job, record.updated_at = job.ref, now
  Record.save(record)
  return job
end

function Job.set_phase(job, phase)
  if job.phase == phase then return end
  job.phase, job.phases, job.updated_at = phase, job.phases or {}, now
  if #job.phases == MAX_PHASES then table.remove(job.phases, 1) end
  table.insert(job.phases, { phase = phase, at = now })
  Record.save(job)
end

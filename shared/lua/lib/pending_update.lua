-- A sandbox that a rollout has moved to another revision has a pending update, stored as `trial`, until it has been
-- ready on that revision:
--   fallback   the revision to go back to, whose spec is in the field `fallback_base`
--   rollout    the rollout that counts the sandbox as `updating`; none for a sandbox that is to update when it wakes
--   reverting  the sandbox is on its way back to `fallback`
--   dormant    the sandbox had already failed, which says nothing of the new revision

local FAILURES_KEPT = 10

-- Reports the outcome to the sandbox's rollout, which the sandbox then no longer holds up.
local function report(sandbox, outcome)
  local rollout = Record.get(sandbox.trial.rollout)
  sandbox.trial.rollout = nil
  Record.save(sandbox)
  if not rollout then return end
  Rollout.count(rollout, 'updating', -1)
  if outcome then Rollout.count(rollout, outcome, 1) end
end

function PendingUpdate.finish(sandbox, outcome)
  if not sandbox.trial then return end
  report(sandbox, not sandbox.trial.reverting and outcome or nil)
  sandbox.trial = nil
  call('HDEL', Record.key(sandbox), 'fallback_base')
end

local function switch(sandbox, revision, base)
  call('HSET', Record.key(sandbox), 'base', base)
  Sandbox.take_revision(sandbox, revision)
  if sandbox.desired == 'running' and not sandbox.parked then Quota.raise(sandbox) end
  Timer.arm(sandbox)
  Queue.interrupt(sandbox)
end

local function begin_job(sandbox, action)
  Job.begin(sandbox, action, { job_id = Record.new_id('job', sandbox.ref), max_attempts = Job.DEFAULT_ATTEMPTS })
end

function PendingUpdate.note_failure(rollout, sandbox, failure)
  rollout.casualties = rollout.casualties or {}
  table.insert(rollout.casualties, 1, { sandbox = sandbox.name, error = failure })
  rollout.casualties[FAILURES_KEPT + 1] = nil
  Rollout.count(rollout, 'failed', 1)
end

-- With `is_counted` the sandbox is updated by a job, and otherwise whenever it next runs.
function PendingUpdate.begin(sandbox, rollout, is_counted)
  local earlier = sandbox.trial
  if earlier then report(sandbox, not earlier.reverting and 'skipped' or nil) end
  -- A revision that the sandbox has never run is nothing to go back to.
  local fallback = earlier and earlier.fallback or sandbox.template
  if not earlier then call('HSET', Record.key(sandbox), 'fallback_base', call('HGET', Record.key(sandbox), 'base')) end
  sandbox.trial = { fallback = fallback, rollout = is_counted and rollout.ref or nil, dormant = sandbox.parked }
  switch(sandbox, rollout.target, call('HGET', Record.key(rollout), 'target_base'))
  Event.note(sandbox, 'updated', nil, 'rollout')
  if is_counted then begin_job(sandbox, 'rollout') end
end

-- Puts the sandbox's old revision back, in place of failing it. A job that a user is waiting for goes on, with the old
-- revision. Returns false if the sandbox cannot fall back.
function PendingUpdate.fall_back(sandbox, failure)
  local update, job = sandbox.trial, Job.unfinished(sandbox)
  if not update or update.reverting or update.dormant or sandbox.desired ~= 'running' then return false end
  sandbox.parked, sandbox.error, update.reverting = nil, nil, true
  switch(sandbox, update.fallback, call('HGET', Record.key(sandbox), 'fallback_base'))
  Event.note(sandbox, 'rolled_back', nil, failure.message)
  local rollout = Record.get(update.rollout)
  if rollout then PendingUpdate.note_failure(rollout, sandbox, failure) end
  if job and job.action ~= 'rollout' then
    job.failures, job.error = 0, nil
    Job.requeue(job)
  else
    if job then Job.finish(job, 'failed', failure) end
    begin_job(sandbox, 'rollback')
  end
  return true
end

-- Called when a lease ends on a sandbox that has a pending update.
function PendingUpdate.review(sandbox, outcome)
  local update = sandbox.trial
  if outcome ~= 'done' and sandbox.state ~= 'lost' then return end
  if sandbox.parked and sandbox.error and PendingUpdate.fall_back(sandbox, sandbox.error) then return end
  local has_run = sandbox.desired == 'running' and not sandbox.parked and Timer.is_running(sandbox)
  if update.reverting or has_run then return PendingUpdate.finish(sandbox, 'updated') end
  report(sandbox, 'deferred')
end

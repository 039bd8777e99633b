-- Runs a schedule once, and arms it for its next time. Of several ticks that saw the same due time,
-- only the first finds it unchanged.
-- In:  ref, generation, request (absent if the due time was missed), overlap, keep, actor, and
--      from a tick: timer {armed_for, due_at, next_at}; by hand: watch, idempotency
-- Out: by hand {change, view} of the sandbox or flow; from a tick, nothing

local RUNS_KEPT, MAX_ACTIVE = 10, 100
local ENDED = { stopped = true, failed = true, archived = true, succeeded = true }

local repeated = Idempotency.repeated()
if repeated then return repeated end

local record, timer, request = Record.get(args.ref), args.timer, args.request
if not record or record.generation ~= args.generation or timer and record.schedule.next_at ~= timer.armed_for then
  return refuse('generation_mismatch', 'the schedule has changed meanwhile; try again')
end
if record.desired == 'deleted' then return refuse('deleted', 'the schedule has been deleted') end
if not timer then
  local overdrawn, why = Budget.overdraft_refusal(record.project)
  if overdrawn then return refuse(overdrawn, why) end
end
local schedule = record.schedule

-- The sandboxes or flows that earlier runs created and that still exist, oldest first.
local active, ended = {}, {}
for _, ref in ipairs(schedule.children or {}) do
  local child = Record.get(ref)
  if child and child.desired ~= 'deleted' then
    -- A sandbox or flow that is lost may still come back, unless its node was forced out.
    local has_ended = ENDED[child.state] or child.state == 'lost' and child.parked
    table.insert(has_ended and ended or active, child)
  end
end

local function remember(run)
  run.at, run.due_at = now, timer and timer.due_at
  schedule.runs = schedule.runs or {}
  table.insert(schedule.runs, 1, run)
  schedule.runs[RUNS_KEPT + 1] = nil
  Record.save(record)
  Event.note(record, run.outcome, nil, run.reason)
  if run.outcome == 'failed' then Kinds.schedule.note_failure(record, run.reason) end
  if timer then Kinds.schedule.arm(record, timer.next_at) end
end

-- A tick has nobody to answer, so the reason is recorded with the schedule's runs.
local function decline(outcome, refusal)
  if not timer then return cjson.encode({ refused = refusal }) end
  remember({ outcome = outcome, reason = refusal.message })
  return reply()
end

if not request then return decline('missed', { message = 'no tick came within `catch_up` of its time' }) end

local previous_job = Record.get(schedule.job)
local overlaps = active[1] or previous_job and Job.is_unfinished(previous_job)
if overlaps and args.overlap == 'skip' or #active >= MAX_ACTIVE then
  return decline('skipped', { code = 'overlap', message = 'an earlier run is still going' })
end

local children, doomed = {}, {}
local function sort(child, is_due)
  table.insert(is_due and not Sandbox.is_protected(child) and doomed or children, child)
end
for i, child in ipairs(ended) do sort(child, i <= #ended - args.keep) end
for _, child in ipairs(active) do sort(child, args.overlap == 'replace') end

-- A new run may use the quota of the runs that it replaces, unless runs replaced earlier are still being removed.
local leaving = {}
for _, ref in ipairs(schedule.leaving or {}) do
  if (Record.get(ref) or {}).charge then leaving[#leaving + 1] = ref end
end
request.replaces = not leaving[1] and doomed or nil
local checked = Resource.check(request)
if checked.refused then return decline('failed', checked.refused) end

for _, child in ipairs(doomed) do
  Resource.order(child, 'delete')
  leaving[#leaving + 1] = child.ref
end
schedule.leaving = unless_empty(leaving)
for i, child in ipairs(children) do children[i] = child.ref end

local sandbox, job = Resource.apply(request, checked)
if checked.change == 'created' then children[#children + 1] = sandbox.ref end
schedule.children, schedule.job = unless_empty(children), job.ref

local subject = checked.change == 'created' and sandbox or job
-- An action that had nothing to do is answered with an earlier job, whose end says nothing of this run.
local is_done = subject == job and not Job.is_unfinished(job)
if is_done then
  Kinds.schedule.note_failure(record, nil)
else
  subject.scheduled_by = subject.scheduled_by or {}
  subject.scheduled_by[record.ref] = job.id
  Record.save(subject)
end
local state = is_done and 'succeeded' or 'running'
remember({ outcome = 'fired', state = state, [sandbox.kind] = sandbox.name, job = job.id })
if timer then return reply() end
return Idempotency.answer(sandbox, job, checked.change)

-- Requests on schedules. `request.next_at` is when the schedule is next due.

local CALLED_OFF = { stopped = true, archived = true, deleted = true, cancelled = true, superseded = true }

Kinds.schedule = {}

-- Sets when a schedule is next due, if ever.
function Kinds.schedule.arm(record, next_at)
  record.schedule = record.schedule or {}
  record.schedule.next_at = next_at
  Record.save(record)
  call('ZREM', key('schedules'), record.ref)
  if next_at then call('ZADD', key('schedules'), next_at, record.ref) end
end

-- `failing_schedules` has the reason for each schedule whose last finished run failed, for the project's status.
function Kinds.schedule.note_failure(record, why)
  local failing = key('failing_schedules', record.project)
  if why then call('HSET', failing, record.name, why) else call('HDEL', failing, record.name) end
end

-- How a run has ended, and why if it failed. `subject` is the sandbox or flow that the run created, or its action's
-- job.
local function ending(subject)
  local state = subject.state
  local was_cut_short = state == 'stopped' and subject.cause == 'volume_full'
  if state == 'failed' or state == 'lost' and subject.parked or was_cut_short then
    local named = subject.kind == 'job' and subject.resource or subject
    local why = subject.error and subject.error.message or was_cut_short and 'a volume grew past its `size`'
      or args.changes and args.changes.reason or 'it is ' .. state
    return 'failed', named.kind .. ' `' .. named.name .. '`: ' .. why
  end
  local has_exited = state == 'stopped' and subject.kind == 'sandbox' and subject.desired == 'running'
    and (Record.get(subject.job) or {}).state ~= 'cancelled'
  if state == 'succeeded' or has_exited then return 'succeeded' end
  if CALLED_OFF[state] then return 'stopped' end
end

-- Called when the state changes of a sandbox, flow or job that a schedule's run began. `scheduled_by` has each run's
-- job id, by its schedule's ref.
function Kinds.schedule.follow(subject)
  local state, why = ending(subject)
  if not state then return end
  for ref, job_id in pairs(subject.scheduled_by) do
    local record = Record.get(ref)
    if record and record.desired ~= 'deleted' then
      for _, run in ipairs(record.schedule.runs) do
        if run.job == job_id and run.state == 'running' then
          run.state, run.reason, run.outcome = state, why, why and 'failed' or run.outcome
        end
      end
      Record.save(record)
      Kinds.schedule.note_failure(record, why)
      if why then Event.note(record, 'failed', nil, why) end
    end
  end
  subject.scheduled_by = nil
end

function Kinds.schedule.after(record, request)
  -- Whoever changes, pauses or deletes the schedule has dealt with the failure.
  Kinds.schedule.note_failure(record, nil)
  local armed_for = record.schedule and record.schedule.next_at
  -- A due time that has already come is left for its tick, which may be late.
  local next_at = armed_for and armed_for <= now and armed_for or request.next_at
  Kinds.schedule.arm(record, record.desired == 'running' and next_at or nil)
end

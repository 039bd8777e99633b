-- Requests on schedules. `request.next_at` is when one is next due.

Kinds.schedule = {}

-- Sets when a schedule is next due, if ever.
function Kinds.schedule.arm(record, next_at)
  record.schedule = record.schedule or {}
  record.schedule.next_at = next_at
  Record.save(record)
  call('ZREM', key('schedules'), record.ref)
  if next_at then call('ZADD', key('schedules'), next_at, record.ref) end
end

function Kinds.schedule.after(record, request)
  local armed_for = record.schedule and record.schedule.next_at
  -- A time that has come is left for its tick, which may be late.
  local next_at = armed_for and armed_for <= now and armed_for or request.next_at
  Kinds.schedule.arm(record, record.desired == 'running' and next_at or nil)
end

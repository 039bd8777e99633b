-- Opens a call into the container of a sandbox, a replica's task or a flow's step, and queues it for any sidecar.
-- In:  id, project, kind, target, replica (an index), task, request (opaque),
--      needs (running | awake | container | logs), previous (logs only),
--      exec (the user, if it is one), is_activity, limit {all, project} (of open calls),
--      once (an Idempotency-Key)
-- Out: {kept} if it asks for logs and those of a removed container are the answer; otherwise {}

local SIDECAR_SILENCE_MS = 15000
local ASLEEP = { stopped = true, archived = true }
local HAS_CONTAINER = { ready = true, unhealthy = true, paused = true, stopped = true, failed = true }

local owner = Record.find(args.project, args.kind, args.target)
if not owner then return Record.not_found(args.kind, args.target) end

local record, task, kept = owner, nil, 'last_logs'
if owner.kind == 'service' then
  record = Replica.choose(owner, args.replica)
  local tasks = (record or Service.revision(owner, owner.revision) or {}).tasks or { 'main' }
  task = args.task or tasks[#tasks]
  if not (' ' .. table.concat(tasks, ' ') .. ' '):find(' ' .. task .. ' ', 1, true) then
    return refuse('not_found', 'there is no task `' .. task .. '`; there are: ' .. table.concat(tasks, ', '))
  end
  kept = table.concat({ kept, record and record.index or args.replica or 0, task }, ':')
elseif owner.kind == 'flow' then
  local step, why = Flow.step(owner, args.task)
  if not step then return refuse('unknown_step', why) end
  task, kept = step.id, kept .. ':' .. step.id
end

local has_allocation = false
for _, allocation in ipairs(record and Record.parts(record, 'allocation') or {}) do
  has_allocation = has_allocation or owner.kind ~= 'flow' or allocation.task == task
end
if args.needs == 'logs' and (args.previous or not has_allocation) then
  local logs = call('HGET', Record.key(owner), kept)
  if logs or record or not args.replica then return reply({ kept = logs or '{}' }) end
end
if not record then
  local which = args.replica and 'no replica ' .. args.replica or 'no replica: it is ' .. owner.state .. '; start it'
  return refuse(args.replica and 'not_found' or 'not_running', 'service `' .. owner.name .. '` has ' .. which)
end

-- A file that was written now might not be in the copy.
local function is_leaving(sandbox)
  local is_copied = false
  for _, group in ipairs(Record.parts(sandbox, 'group')) do
    is_copied = is_copied or group.takes_over and Record.part(sandbox, 'group', group.takes_over)
  end
  return not Timer.is_running(sandbox) and (sandbox.archive or is_copied)
end

local is_running = Timer.is_running(record) and (record.desired == 'running' or record.parked)
local allowed = {
  running = is_running,
  awake = Timer.is_running(record) or record.state == 'paused',
  container = has_allocation and HAS_CONTAINER[record.state],
  logs = record.state ~= 'lost',
}
if owner.kind == 'flow' then
  if not has_allocation then return refuse('not_running', 'step `' .. task .. '` is not running') end
elseif args.needs == 'container' and is_leaving(record) then
  return refuse('not_running', 'sandbox `' .. record.name .. '` is being archived or moved; start it first')
elseif not allowed[args.needs] then
  local state = Timer.is_running(record) and record.desired or record.state
  local advice = state == 'paused' and '; resume it first' or ASLEEP[state] and '; start it first' or ''
  if task and state == 'paused' then advice = '; start its service first' end
  return refuse('not_running', record.kind .. ' `' .. record.name .. '` is ' .. state .. advice)
end

if call('ZCOUNT', key('sidecars'), now - SIDECAR_SILENCE_MS, '+inf') == 0 then
  return refuse('no_sidecar', 'no sidecar is running, and only a sidecar can reach a container')
end

local all, own = Call.count(record.project)
if all >= args.limit.all or own >= args.limit.project then
  local message = 'too many execs, log streams and file transfers are open; try again when one has ended'
  return refuse('stream_budget', message, 1)
end

if args.once then
  local memo = key('ran', args.project, args.once)
  if not call('SET', memo, 1, 'NX', 'PX', Idempotency.KEPT_MS) then
    return refuse('already_run', 'an exec with this Idempotency-Key has been started, and its output is not kept')
  end
  call('HSET', Call.key(args.id), 'memo', memo)
end
call('HSET', Call.key(args.id), 'ref', record.ref, 'request', args.request, 'served_until', now + Call.LEASE_MS)
if task then call('HSET', Call.key(args.id), 'task', task) end
if args.exec then call('HSET', Call.key(args.id), 'exec', args.exec) end
Call.renew(args.id, record.project)
call('RPUSH', key('calls'), args.id)
call('PEXPIRE', key('calls'), Call.LEASE_MS)
Call.ring(key('calls', 'bell'))
if args.is_activity then Timer.touch(owner) end
return reply({})

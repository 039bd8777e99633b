-- Opens a call into the container of a sandbox, a replica's task or a flow's step, and queues it for any sidecar.
-- In:  id, project, kind, target, replica (an index), revision, task, request (opaque),
--      needs (running | awake | container | logs), previous (logs only),
--      exec (the user, if the call is an exec), is_activity, wakes, limit {all, project} (of open calls),
--      once (an Idempotency-Key)
-- Out: {kept} if the call asks for logs and those of a removed container are the answer; {waking} if an idle resource
--      is being woken, and the call is to be opened again; otherwise {}. For a service, also `source`, as in
--      Replica.for_call.

local SIDECAR_SILENCE_MS = 15000
local ASLEEP = { stopped = true, archived = true }
local HAS_CONTAINER = { ready = true, unhealthy = true, paused = true, stopped = true, failed = true }

local owner = Record.find(args.project, args.kind, args.target)
if not owner then return Record.not_found(args.kind, args.target) end

if args.is_activity then
  local is_waking, why_not = Resource.hook(owner.kind, 'wake_for_call', owner, args)
  if why_not then return cjson.encode({ refused = why_not }) end
  if is_waking then return reply({ waking = true }) end
end

local record, task, kept, source = owner, nil, 'last_logs', nil
if owner.kind == 'service' then
  local found, refusal = Replica.for_call(owner, args)
  if refusal or found.kept then return refusal or reply(found) end
  record, source, task = found.replica, found.source, found.source.task
elseif owner.kind == 'flow' then
  local step, why = Flow.step(owner, args.task)
  if not step then return refuse('unknown_step', why) end
  task, kept = step.id, kept .. ':' .. step.id
end

local has_allocation = false
for _, allocation in ipairs(Record.parts(record, 'allocation')) do
  has_allocation = has_allocation or owner.kind ~= 'flow' or allocation.task == task
end
if args.needs == 'logs' and (args.previous or not has_allocation) then
  return reply({ kept = call('HGET', Record.key(owner), kept) or '{}' })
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
elseif args.needs == 'container' and PendingVolumes.is_leaving(record) then
  return refuse('not_running', 'sandbox `' .. record.name .. '` is being archived or moved; start it first')
elseif not allowed[args.needs] then
  local state = Timer.is_running(record) and record.desired or record.state
  local advice = state == 'paused' and '; resume it first' or ASLEEP[state] and '; start it first' or ''
  if task and state == 'paused' then advice = '; start its service first' end
  local named = record.kind .. ' `' .. record.name .. '`'
  return refuse('not_running', named .. ' is ' .. state .. Call.why_down(record) .. advice)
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
  local code, message = Budget.overdraft_refusal(args.project)
  if code then return refuse(code, message) end
  if not Idempotency.remember(args.project, memo, '1') then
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
Call.notify(key('calls', 'bell'))
if args.is_activity then Timer.touch(owner) end
return reply({ source = source })

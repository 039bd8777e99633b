-- Opens a call into a sandbox's container, and queues it for any sidecar.
-- In:  id, project, target, request (opaque), needs (running | awake | container | logs), previous (logs only),
--      exec (the user, if it is one), is_activity, limit {all, project} (of open calls),
--      once (an Idempotency-Key)
-- Out: {kept} if it asks for logs and those of a removed container are the answer; otherwise {}

local SIDECAR_SILENCE_MS = 15000
local HAS_CONTAINER = { ready = true, unhealthy = true, paused = true, stopped = true, failed = true }

local record = Record.find(args.project, 'sandbox', args.target)
if not record then return Record.not_found('sandbox', args.target) end

local has_allocation = Record.parts(record, 'allocation')[1] ~= nil
if args.needs == 'logs' and (args.previous or not has_allocation) then
  return reply({ kept = call('HGET', Record.key(record), 'last_logs') or '{}' })
end

local is_running = Timer.is_running(record) and (record.desired == 'running' or record.parked)
local allowed = {
  running = is_running,
  awake = Timer.is_running(record) or record.state == 'paused',
  container = has_allocation and HAS_CONTAINER[record.state],
  logs = record.state ~= 'lost',
}
if not allowed[args.needs] then
  local state = Timer.is_running(record) and record.desired or record.state
  local advice = ({ paused = '; resume it first', stopped = '; start it first' })[state] or ''
  return refuse('not_running', 'sandbox `' .. record.name .. '` is ' .. state .. advice)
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
if args.exec then call('HSET', Call.key(args.id), 'exec', args.exec) end
Call.renew(args.id, record.project)
call('RPUSH', key('calls'), args.id)
call('PEXPIRE', key('calls'), Call.LEASE_MS)
Call.ring(key('calls', 'bell'))
if args.is_activity then Timer.touch(record) end
return reply({})

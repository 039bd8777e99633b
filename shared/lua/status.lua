-- The installation at a glance, from counts alone.
-- In:  project; operator; counts, a list of {project, kind, states}; sidecar_silence_ms
-- Out: the readings that policy/status.rs turns into a status and its warnings

local SCHEDULES_NAMED = 10

local meta = call('HMGET', META, 'installation', 'ticks', 'last_tick')

-- What a sidecar cannot use although others can. A node that is failing for all sidecars shows that in its own record.
local function own_faults(sidecar)
  local stored, faults = call('HGETALL', key('faults', cjson.decode(sidecar).id)), {}
  for i = 1, #stored, 2 do
    local node = stored[i]:match('^node:') and Node.get(stored[i]:sub(#'node:' + 1))
    if not node or node.ledger and not node.unreachable and node.state ~= 'deleted' then
      faults[stored[i]] = { message = stored[i + 1], node = node and node.name }
    end
  end
  return faults
end

local sidecars = {}
local seen = call('ZRANGEBYSCORE', key('sidecars'), now - args.sidecar_silence_ms, '+inf', 'WITHSCORES')
for i = 1, #seen, 2 do
  sidecars[#sidecars + 1] = { description = seen[i], seen_at = tonumber(seen[i + 1]), faults = own_faults(seen[i]) }
end

local gateways = {}
for id, report in pairs((Route.gateways())) do
  gateways[#gateways + 1] = {
    id = id, version = report.version, domain = report.domain, tcp_host = report.tcp_host, seen_at = report.seen_at,
  }
end

local counts = {}
for _, wanted in ipairs(args.counts) do
  local by_state = counts[wanted.kind] or {}
  for _, state in ipairs(wanted.states) do
    local count = call('ZCARD', Record.index(wanted.project, wanted.kind, 'state', state))
    if count > 0 then by_state[state] = (by_state[state] or 0) + count end
  end
  counts[wanted.kind] = by_state
end

local tasks = {}
for _, ref in ipairs(call('ZRANGE', Record.index(SYSTEM, 'task'), 0, -1)) do
  local task = Record.view(Record.get(ref))
  local due = tonumber(call('ZSCORE', Queue.lane('task'), ref))
  tasks[#tasks + 1] = { name = task.record.name, running = task.record.lease ~= nil, due = due, last_run = task.status }
end

local oldest_delivery = Record.first_in(Record.index(args.project, 'delivery', 'state', 'pending'))
local quota, used = Quota.describe(args.project)

local function holds_stable_ports()
  if args.operator then return call('EXISTS', key('gateway_ports', 'held')) == 1 end
  return call('HGET', key('gateway_ports', 'held'), args.project) ~= false
end

local failing_schedules = call('HGETALL', key('failing_schedules', args.project))
local schedule_failures = {}
for i = 1, math.min(#failing_schedules, 2 * SCHEDULES_NAMED), 2 do
  schedule_failures[failing_schedules[i]] = failing_schedules[i + 1]
end

return reply({
  schedule_failures = schedule_failures,
  dead_tcp_host = not Route.tcp_host() and holds_stable_ports() and call('HGET', META, 'tcp_host') or nil,
  delivery_pending_since = oldest_delivery and oldest_delivery.tried_since,
  evicts = (info('memory', 'maxmemory_policy') or 'noeviction') ~= 'noeviction',
  lacks_aof = info('persistence', 'aof_enabled') == '0',
  has_secrets = call('EXISTS', key('secrets')) == 1,
  quota = quota,
  used = used,
  redis_fill = Budget.redis_fill(),
  damaged = unless_empty(call('ZRANGEBYSCORE', key('damaged'), now - 2 * DAMAGED_RETRY_MS, '+inf', 'LIMIT', 0, 5)),
  stranded = call('ZCARD', Record.index(args.project, 'volume', 'state', 'stranded')),
  failed_snapshots = call('ZCARD', Record.index(args.project, 'snapshot', 'state', 'failed')),
  can_buy = call('EXISTS', key('fleets')) == 1,
  unguarded = call('SCARD', key('unguarded')),
  installation = meta[1] or nil,
  now = now,
  ticks = tonumber(meta[2]) or 0,
  last_tick = tonumber(meta[3]),
  queue = Queue.readings(),
  sidecars = unless_empty(sidecars),
  gateways = unless_empty(gateways),
  counts = counts,
  tasks = unless_empty(tasks),
})

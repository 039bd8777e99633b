-- The installation at a glance, from counts alone.
-- In:  project; counts, a list of {project, kind, states}; sidecar_silence_ms

local meta = call('HMGET', META, 'installation', 'ticks', 'last_tick')

local sidecars = {}
local seen = call('ZRANGEBYSCORE', key('sidecars'), now - args.sidecar_silence_ms, '+inf', 'WITHSCORES')
for i = 1, #seen, 2 do
  sidecars[#sidecars + 1] = { description = seen[i], seen_at = tonumber(seen[i + 1]) }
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
  local task = Record.snapshot(Record.get(ref))
  local due = tonumber(call('ZSCORE', Queue.lane('task'), ref))
  tasks[#tasks + 1] = { name = task.record.name, running = task.record.lease ~= nil, due = due, last_run = task.status }
end

local oldest_delivery = Record.first_in(Record.index(args.project, 'delivery', 'state', 'pending'))

return reply({
  delivery_pending_since = oldest_delivery and oldest_delivery.tried_since,
  evicts = (info('memory', 'maxmemory_policy') or 'noeviction') ~= 'noeviction',
  forgets = info('persistence', 'aof_enabled') == '0',
  has_secrets = call('EXISTS', key('secrets')) == 1,
  quota = Quota.limits(args.project).quota,
  used = Quota.used(args.project),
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

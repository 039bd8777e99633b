-- Takes a gateway's report, and gives it one page of the routes that have changed.
-- In:  id, after (a version), active (the refs that have had requests, which wakes those that are idle),
--      report {version, domain, tcp_host, seen (the version up to which the gateway has every route), busy (as a set,
--      the ids of the backends that have left its routes with requests in flight)}; with no report, the gateway is
--      signing off
-- Out: {installation, now, changes [{ref, route}], nodes, cursor, more, unwoken (refs),
--      awaited (something is draining, so the gateway is to report what it has now seen)}; nothing on signing off

local PAGE, DRAINS_CONSIDERED = 50, 200

Route.forget_dead_gateways()
local gateways, silent = Route.gateways()
silent[args.id] = nil

local report = args.report
gateways[args.id] = report
if report then
  report.seen_at = now
  call('HSET', key('gateways'), args.id, cjson.encode(report))
else
  call('HDEL', key('gateways'), args.id)
end

-- The stored `tcp_host` stays while any gateway still reports it, so that gateways with different hosts do not take
-- turns.
local tcp_host = Route.tcp_host()
if report and report.tcp_host and report.tcp_host ~= tcp_host then
  local is_upheld = false
  for _, other in pairs(gateways) do is_upheld = is_upheld or tcp_host and other.tcp_host == tcp_host end
  if not is_upheld then call('HSET', META, 'tcp_host', report.tcp_host) end
end

local unwoken = {}
for _, ref in ipairs(args.active) do
  in_isolation(ref, function()
    local record = Record.get(ref)
    if not record or record.desired == 'deleted' then return end
    if not Kinds[record.kind].used(record) then table.insert(unwoken, ref) end
  end)
end

call('ZREMRANGEBYSCORE', key('draining'), '-inf', now)
for _, ref in ipairs(call('ZRANDMEMBER', key('draining'), DRAINS_CONSIDERED)) do
  in_isolation(ref, function()
    local record = Record.get(ref)
    if record and not Route.draining_until(record) then
      Route.end_drain(record)
      Queue.wake(record)
    end
  end)
end
if not report then return reply() end

local page = call('ZRANGEBYSCORE', key('routes'), args.after + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
local changes, nodes = {}, {}
for i = 1, #page, 2 do
  in_isolation(page[i], function()
    local change = Route.describe(Record.get(page[i]))
    for _, backend in ipairs(change.route and change.route.backends or {}) do
      local node = not nodes[backend.node] and Node.get(backend.node)
      if node then nodes[node.id] = Node.connection_info(node) end
    end
    changes[#changes + 1] = change
  end)
end

local more = #page == 2 * PAGE
return reply({
  installation = call('HGET', META, 'installation') or nil, now = now,
  changes = unless_empty(changes), nodes = nodes,
  cursor = more and tonumber(page[#page]) or Route.version(), more = more,
  unwoken = unless_empty(unwoken), awaited = call('EXISTS', key('draining')) == 1,
})

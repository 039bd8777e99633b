-- All that the autoscale planner goes by.
-- In:  fleet (the id of the fleet that asks)
-- Out: {fleets (the others that buy), nodes, demand [{queue, needs, count}]}; only {nodes} if the fleet does not buy

local OTHER_NODES, QUEUES, PORTS_FOR_ONE = 200, 500, 16

local fleets, nodes, demand, seen = {}, {}, {}, {}

local function describe(node)
  seen[node.id] = true
  local members = node.fleet and Fleet.only_members(node)
  for i, group in ipairs(members or {}) do
    local shape = group.shape
    members[i] = {
      millicores = shape.millicores, mib = shape.mib, region = group.region, arch = group.arch,
      selector = group.selector, capabilities = group.capabilities,
    }
  end
  nodes[#nodes + 1] = {
    id = node.id, name = node.name, fleet = node.fleet, labels = node.labels, state = node.state, error = node.error,
    waiting_for = node.waiting_for, capacity = node.ledger, vacating = Fleet.vacating(node),
    open = (Node.is_open(node) or node.may_reopen == true)
      and (not node.ledger or Node.has_ports(node, DEFAULT_PROJECT, PORTS_FOR_ONE)),
    retiring_since = node.retiring_since, leaving = node.desired == 'deleted', forced = node.forced == true,
    lost = node.lost == true,
    empty = call('EXISTS', key('groups', node.id)) == 0,
    used = not members, used_at = node.used_at, members = members and unless_empty(members),
  }
end

local asking = Fleet.get(args.fleet)
for _, node in ipairs(Fleet.nodes(asking)) do describe(node) end
if not asking.buys then return reply({ nodes = unless_empty(nodes) }) end

for _, ref in ipairs(call('SMEMBERS', key('fleets'))) do
  local fleet = Record.get(ref)
  if fleet ~= asking then
    local spec, status = unpack(call('HMGET', Record.key(fleet), 'spec', 'status'))
    fleets[#fleets + 1] = {
      id = fleet.id, name = fleet.name, desired = fleet.desired, generation = fleet.generation,
      spec = spec, status = status or nil,
    }
    for _, node in ipairs(Fleet.nodes(fleet)) do describe(node) end
  end
end

for _, id in ipairs(call('ZREVRANGE', Node.capacity_key(), 0, #nodes + OTHER_NODES)) do
  if not seen[id] then describe(Node.get(id)) end
end

local queues = call('HRANDFIELD', key('demand'), QUEUES, 'WITHVALUES')
for i = 1, #queues, 2 do
  local count = call('ZCARD', key('line', queues[i]))
  demand[#demand + 1] = { queue = queues[i], needs = cjson.decode(queues[i + 1]), count = count }
end

return reply({ fleets = unless_empty(fleets), nodes = unless_empty(nodes), demand = unless_empty(demand) })

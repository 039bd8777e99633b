-- A node's capacity, stored as `ledger`: what the node can hold, what is reserved on it, and its host ports.

-- Host ports are below Linux's ephemeral range.
local FIRST_PORT, PORT_COUNT = 20000, 12768
-- How many of a node's ports one tenant may have, in use and resting together.
local PORTS_PER_TENANT = PORT_COUNT / 4
local SUBNET_COUNT = 1024
local PORT_REST_MS = 3600 * 1000
-- A node's score in the capacity index, `room`, is its free MiB times this weight, plus its free millicores. A node
-- with no free slot scores -1.
local MIB_WEIGHT = 2 ^ 20
local CAPACITY_PAGE = 50
local QUEUES_CONSIDERED = 100

Node.SCHEDULING = { cordon = 'cordoned', uncordon = 'open', drain = 'draining' }

function Node.get(id)
  return Record.get(Record.ref(SYSTEM, 'node', id))
end

function Node.nothing()
  return { slots = 0, millicores = 0, mib = 0, disk = 0 }
end

-- If `more` has no `slots` it is a shape, which takes one slot.
function Node.add_amounts(total, more)
  total.slots = total.slots + (more.slots or 1)
  total.millicores, total.mib = total.millicores + more.millicores, total.mib + more.mib
  total.disk = (total.disk or 0) + (more.disk or 0)
end

function Node.free(node)
  local capacity, allocated = node.ledger.capacity, node.ledger.allocated
  return {
    slots = capacity.slots - allocated.slots,
    millicores = capacity.millicores - allocated.millicores,
    mib = capacity.mib - allocated.mib,
    disk = (capacity.disk or 0) - (allocated.disk or 0),
  }
end

function Node.is_open(node)
  return (node.scheduling or 'open') == 'open' and node.desired == 'running'
end

function Node.capacity_key(region, arch)
  return key('room', region or '*', arch or '*')
end

local function capacity_keys(capacity)
  local keys = { Node.capacity_key(), Node.capacity_key(nil, capacity.arch) }
  if capacity.region then
    keys[3], keys[4] = Node.capacity_key(capacity.region), Node.capacity_key(capacity.region, capacity.arch)
  end
  return keys
end

function Node.unlist_capacity(node)
  for _, index in ipairs(node.ledger and capacity_keys(node.ledger) or {}) do
    call('ZREM', index, node.id)
  end
end

function Node.takes_new_work(node)
  return node.ledger and node.state == 'healthy' and not node.suspect and Node.is_open(node)
end

function Node.list_labels(node, is_listed)
  for name, value in pairs(node.labels) do
    call(is_listed and 'SADD' or 'SREM', key('labelled', name .. '=' .. value), node.id)
  end
end

function Node.list_lacks(node, is_listed)
  for _, capability in ipairs(node.ledger and node.ledger.lacks or {}) do
    call(is_listed and 'SADD' or 'SREM', key('lacking', capability), node.id)
  end
end

-- The sets of node ids that a selector, {fleet, labels}, is the intersection of. Equal selectors give equal lists.
function Node.selected_by(selector)
  local sets = {}
  for name, value in pairs(selector.labels) do sets[#sets + 1] = key('labelled', name .. '=' .. value) end
  table.sort(sets)
  if selector.fleet then
    sets[#sets + 1] = key('fleet', call('HGET', key('names', SYSTEM, 'fleet'), selector.fleet) or selector.fleet)
  end
  return sets
end

function Node.list_capacity(node)
  if not Node.takes_new_work(node) then return Node.unlist_capacity(node) end
  local free = Node.free(node)
  local score = free.slots > 0 and math.max(free.mib, 0) * MIB_WEIGHT + math.max(free.millicores, 0) or -1
  for _, index in ipairs(capacity_keys(node.ledger)) do
    call('ZADD', index, score, node.id)
  end
end

-- Called after any change that may have freed capacity. Wakes the first waiter of each wait queue that could use the
-- capacity.
function Node.offer_capacity(node)
  Node.list_capacity(node)
  for _, queue in ipairs(call('HKEYS', key('demand', node.id))) do
    WaitQueue.wake_first(queue)
  end
  if not Node.takes_new_work(node) then return end
  local free = Node.free(node)
  local demand = free.slots > 0 and call('HRANDFIELD', key('demand'), QUEUES_CONSIDERED, 'WITHVALUES') or {}
  for i = 1, #demand, 2 do
    if not Fit.lacking(node, free, cjson.decode(demand[i + 1])) then WaitQueue.wake_first(demand[i]) end
  end
end

-- Adds `sign` times a group's reservation to the node's allocated amounts.
function Node.reserve(node, shape, sign)
  local allocated = node.ledger.allocated
  allocated.slots = allocated.slots + sign
  allocated.millicores = allocated.millicores + sign * shape.millicores
  allocated.mib = allocated.mib + sign * shape.mib
  Record.save(node)
end

-- The key that lists a tenant's ports on a node, by when they stop counting against the tenant's share.
local function share_key(node, project)
  return project ~= DEFAULT_PROJECT and key('port_share', node.id, project) or nil
end

function Node.has_ports(node, project, count)
  local share = count > 0 and share_key(node, project)
  if share and call('ZCOUNT', share, '(' .. now, '+inf') + count > PORTS_PER_TENANT then return false end
  local missing = count - (PORT_COUNT - node.ledger.ports_issued)
  return missing <= 0 or call('ZCOUNT', key('resting_ports', node.id), '-inf', now) >= missing
end

-- Every port is issued once before any is issued again.
local function next_port(node)
  local capacity = node.ledger
  if capacity.ports_issued == PORT_COUNT then
    return tonumber(call('ZPOPMIN', key('resting_ports', node.id))[1])
  end
  capacity.ports_issued = capacity.ports_issued + 1
  Record.save(node)
  -- The first port varies, so that a machine that is added again does not begin with the ports that it issued before.
  return FIRST_PORT + (node.created_at + capacity.ports_issued) % PORT_COUNT
end

function Node.take_port(node, project)
  local port, share = next_port(node), share_key(node, project)
  if share then
    call('ZADD', share, '+inf', port)
    call('SADD', key('port_shares', node.id), share)
  end
  return port
end

-- A port rests so that a client with a stale address cannot reach the port's next user. A port that was never served
-- has no such client.
function Node.return_port(node, project, port, was_served)
  local free_at, share = was_served and now + PORT_REST_MS or now, share_key(node, project)
  call('ZADD', key('resting_ports', node.id), free_at, port)
  if not share then return end
  call('ZADD', share, free_at, port)
  call('ZREMRANGEBYSCORE', share, '-inf', now)
end

function Node.has_subnet(node)
  return call('SCARD', key('subnets', node.id)) < SUBNET_COUNT
end

-- Subnets are issued in turn, so that a subnet whose network was left on a lost node is not soon wanted again.
function Node.take_subnet(node)
  repeat
    node.subnet = ((node.subnet or node.created_at) + 1) % SUBNET_COUNT
  until call('SADD', key('subnets', node.id), node.subnet) == 1
  Record.save(node)
  return node.subnet
end

local function choose_from(index, needs, lacks, rank)
  local lacking, offset, best, best_rank = nil, 0, nil, math.huge
  repeat
    local least = needs.mib * MIB_WEIGHT
    local page = call('ZRANGEBYSCORE', index, least, '+inf', 'WITHSCORES', 'LIMIT', offset, CAPACITY_PAGE)
    for i = 1, #page, 2 do
      local its_rank = page[i + 1] % MIB_WEIGHT >= needs.millicores and rank(page[i]) or math.huge
      if its_rank < best_rank then
        local node = Node.get(page[i])
        local lack = lacks(node)
        if not lack and its_rank == 0 then return node end
        if lack then lacking = lack else best, best_rank = node, its_rank end
      end
      lacking = lacking or 'cpu'
    end
    offset = offset + CAPACITY_PAGE
  until best_rank < 1 or #page < 2 * CAPACITY_PAGE
  if best then return best end
  if lacking then return nil, lacking end
  if call('ZCARD', index) == 0 then return nil, 'nodes' end
  return nil, call('ZCOUNT', index, 0, '+inf') == 0 and 'slots' or 'memory'
end

-- Chooses, of the nodes that fit, the one with the lowest `rank(id)` and then the least free memory, so that work packs
-- and nodes empty. A rank under 1 is good enough not to read another page. If no node fits, returns nil and what there
-- is too little of. The index only narrows the search: `lacks(node)` decides.
function Node.choose(needs, lacks, rank)
  local index = Node.capacity_key(needs.region, needs.arch)
  if not needs.selector then return choose_from(index, needs, lacks, rank) end
  local sets, narrowed = Node.selected_by(needs.selector), key('room', 'narrowed')
  local command = { 'ZINTERSTORE', narrowed, #sets + 1, index, unpack(sets) }
  command[#command + 1] = 'WEIGHTS'
  for i = 0, #sets do command[#command + 1] = i == 0 and 1 or 0 end
  call(unpack(command))
  local node, lacking = choose_from(narrowed, needs, lacks, rank)
  call('DEL', narrowed)
  return node, lacking
end

function Node.is_gone(node)
  return not node or node.lost or node.forced
end

-- What the planners of the groups on a node need to know of that node.
function Node.condition(node)
  if node.forced then return 'removed' end
  if node.lost then return 'lost' end
  if node.scheduling == 'draining' or node.desired == 'deleted' then return 'draining' end
end

-- All that a sidecar needs to reach the node.
function Node.connection_info(node)
  local spec, status = unpack(call('HMGET', Record.key(node), 'spec', 'status'))
  return { spec = spec, status = status or nil }
end

function Node.each_resource(node, act)
  for _, ref in ipairs(call('HVALS', key('groups', node.id))) do
    local record = Record.get(ref)
    if record then act(record) end
  end
end

function Node.wake_resources(node)
  Node.each_resource(node, Queue.wake)
end

-- Called once the last group has left and the node is deleted.
function Node.erase_keys(node)
  for _, share in ipairs(call('SMEMBERS', key('port_shares', node.id))) do call('DEL', share) end
  local names = {
    'resting_ports', 'port_shares', 'twins', 'orphans', 'images', 'usable', 'time_outs', 'vacating', 'subnets',
  }
  for _, name in ipairs(names) do
    call('DEL', key(name, node.id))
  end
  call('DEL', key('report', node.name))
end

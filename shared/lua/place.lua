-- Reserves a slot, CPU and memory for a group, and host ports for a new allocation in it.
-- A new group goes on the best node. A group that exists stays on its own node; but if that node is full or draining,
-- and the request gives an id in `elsewhere`, a new group with that id takes over.
-- In:  lease, changes, group {id, shape, region, arch, selector, capabilities, own_network, elsewhere, takes_over,
--      is_replacement}, allocation {id, spec, progress, ports, volumes, image, task}
-- Out: {placed = {group, allocation}}; {unsupported = {capabilities, node}}; or
--      {no_capacity = {lacking, node, disk, unguarded, capabilities}}, and the resource then stands in a wait queue

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)

local wanted, shape = args.group, args.group.shape
local ports = args.allocation and args.allocation.ports or {}
local group = Record.part(record, 'group', wanted.id)

local names = args.allocation and args.allocation.volumes or {}
local held, needs, needs_subnet, predecessor, pending_volumes

-- The MiB that the volumes which the group brings or makes would add to `node`'s reserved disk, or with nil to any
-- node's.
local function disk_for(node)
  local mib = 0
  -- A flow takes its node before any of its steps has mounted anything.
  for _, policy in pairs(record.kind == 'flow' and not group and record.terms.volumes or {}) do
    mib = mib + (policy.size or 0)
  end
  for _, name in ipairs(names) do
    local is_new = not pending_volumes[name] and not (group and group.volumes or {})[name]
    mib = mib + (is_new and Volume.policy(record, name).size or 0)
  end
  for _, volume in pairs(pending_volumes) do
    mib = mib + (node and Volume.copy_on(volume, node.id) and 0 or Volume.size(volume))
  end
  return mib > 0 and mib or nil
end

-- The capabilities that the group needs and some node lacks. The others are left out of `needs`, so that they do not
-- split a wait queue.
local function scarce_capabilities()
  local needed, scarce = { volumes = next(pending_volumes) }, {}
  for _, capability in ipairs(wanted.capabilities or {}) do needed[capability] = true end
  for capability in pairs(needed) do
    if call('EXISTS', key('lacking', capability)) == 1 then scarce[#scarce + 1] = capability end
  end
  table.sort(scarce)
  return unless_empty(scarce)
end

local function work_out_needs()
  held, needs_subnet = group and group.reserved and group.shape, wanted.own_network and not (group and group.subnet)
  predecessor = not group and wanted.takes_over and Record.part(record, 'group', wanted.takes_over) or nil
  pending_volumes = group and {} or PendingVolumes.of(record, predecessor)
  needs = { millicores = shape.millicores, mib = shape.mib, disk = disk_for(nil), pooled = record.hidden }
  needs.capabilities = scarce_capabilities()
  if held then
    needs.slots, needs.millicores, needs.mib = 0, shape.millicores - held.millicores, shape.mib - held.mib
  elseif not group then
    needs.region, needs.arch = wanted.region, wanted.arch
    needs.selector = (wanted.selector.fleet or next(wanted.selector.labels)) and wanted.selector or nil
  end
end

-- The fit test, with what only this script knows of the node. A lack of disk comes last, since it starts a move.
local function lacking_to_fit(node)
  -- A node that has a copy of a volume needs no more disk for it.
  local on_node = setmetatable({ disk = needs.disk and disk_for(node) or 0 }, { __index = needs })
  local lacking = Fit.lacking(node, Node.free(node), on_node)
  if lacking and lacking ~= 'disk' then return lacking end
  if call('SMISMEMBER', key('unguarded'), node.id)[1] == 1 then return 'firewall' end
  if not Node.has_ports(node, record.project, #ports) then return 'ports' end
  if needs_subnet and not Node.has_subnet(node) then return 'ports' end
  return lacking
end

local function lacking_on(node)
  if held and not args.allocation and needs.millicores <= 0 and needs.mib <= 0 then return nil end
  if node.state == 'offline' then return 'node_offline' end
  -- A replica or a flow that has a group is half placed, or has its volumes on that node. If a closed node refused it,
  -- it could never run.
  local is_bound = record.kind == 'replica' or record.kind == 'flow'
  if not Node.is_open(node) and (not is_bound or node.forced) then return 'node_closed' end
  return lacking_to_fit(node)
end

local function lacking_for_new_group(node)
  if predecessor and predecessor.node.id == node.id then return 'slots' end
  local lacking = lacking_to_fit(node)
  if lacking then return lacking end
  if record.hidden and Pool.must_yield(node) then return 'turn' end
end

local function is_crowded(lacking)
  return lacking == 'slots' or lacking == 'memory' or lacking == 'cpu'
end

local function must_leave(node)
  local lacking = lacking_on(node)
  if lacking == 'node_closed' then return Node.condition(node) == 'draining' end
  return not held and (lacking == 'disk' or is_crowded(lacking) and not Pool.make_way(needs, node))
end

work_out_needs()
if group and wanted.elsewhere and must_leave(Node.get(group.node.id)) then
  wanted = {
    id = wanted.elsewhere, takes_over = group.id, region = group.region, arch = group.arch,
    selector = group.selector or { labels = {} }, capabilities = wanted.capabilities or group.capabilities,
  }
  group = nil
  work_out_needs()
end

local crowding = record.kind == 'replica' and not group and Replica.crowding(record) or {}

-- Spreading replicas out, and leaving volumes where they are, both rank above choosing a node that has the image.
local homes = {}
for _, volume in pairs(not predecessor and pending_volumes or {}) do
  local home = Volume.home(volume)
  if home then homes[home.node.id] = 0 end
end

local function rank(node_id)
  local has_image = not args.allocation or Image.is_usable(node_id, args.allocation.image, record.project)
  return (crowding[node_id] or homes[node_id] or next(homes) and 1 or 0) + (has_image and 0 or 0.5)
end

local listed_in = group and 'demand:' .. group.node.id or 'demand'
local where = group and (held and 'grow' or 'start') or (needs.region or '*') .. ':' .. (needs.arch or '*')
if needs.selector then where = where .. ':' .. redis.sha1hex(cjson.encode(Node.selected_by(needs.selector))) end
if needs.capabilities then where = where .. ':' .. table.concat(needs.capabilities, '+') end
if needs.disk then where = where .. ':' .. needs.disk end
local queue = table.concat({ listed_in, where, shape.millicores, shape.mib, record.hidden and 'pool' }, ':')

local node, lacking
if group then
  node = Node.get(group.node.id)
  local missing = Fit.missing(node, needs.capabilities)
  if missing then return reply({ unsupported = { capabilities = missing, node = node.name } }) end
  lacking = lacking_on(node)
else
  node, lacking = Node.choose(needs, lacking_for_new_group, rank)
  -- A move that no job asks for waits instead, since a refusal would park a resource that is running well.
  if not node and needs.capabilities and Job.unfinished(record) and Fit.none_has(needs.capabilities) then
    return reply({ unsupported = { capabilities = needs.capabilities } })
  end
  -- Capacity that has just appeared is for whoever has waited longest.
  if node and (WaitQueue.first(queue) or record) ~= record then
    lacking = 'turn'
    WaitQueue.wake_first(queue)
  end
end

if lacking then
  -- A project that is out of ports gets its own wait queue, so that it does not stand in front of other projects.
  if lacking == 'ports' then queue, needs.lacks_ports = queue .. ':' .. record.project, true end
  if not group and not (record.line and record.line.name == queue) then Fleet.note_demand() end
  WaitQueue.join(record, { name = queue, phase = 'place', listed_in = listed_in })
  call('HSET', key(listed_in), queue, cjson.encode(needs))
  if is_crowded(lacking) and not record.hidden then Pool.make_way(needs, group and node) end
  return reply({ no_capacity = {
    lacking = lacking, node = group and node.name, disk = needs.disk, capabilities = needs.capabilities,
    unguarded = call('EXISTS', key('unguarded')) == 1,
  } })
end

if held then Node.reserve(node, held, -1) end
group = group or {
  id = wanted.id, node = { id = node.id, name = node.name },
  region = needs.region, arch = needs.arch, selector = needs.selector, capabilities = wanted.capabilities,
  takes_over = predecessor and predecessor.id,
}
group.shape, group.reserved = shape, true
if args.allocation then group.capabilities = wanted.capabilities end
if needs_subnet then group.subnet = Node.take_subnet(node) end
Node.reserve(node, shape, 1)
call('HSET', key('groups', node.id), group.id, record.ref)
if record.hidden then Pool.note_reservation(record, node, true) end
Fleet.note_placement(node)
Usage.note(record)
PendingVolumes.assign(record, group, pending_volumes)

local allocation = args.allocation
if allocation then
  allocation.group, allocation.node, allocation.address = group.id, group.node, node.ledger.address
  allocation.subnet = group.subnet
  allocation.ports, allocation.image, allocation.volumes, allocation.host_ports = nil, nil, nil, {}
  Volume.mount(record, group, allocation, names, wanted.is_replacement)
  for _, port in ipairs(ports) do
    allocation.host_ports[tostring(port)] = Node.take_port(node, record.project)
  end
  Record.save_part(record, 'allocation', allocation)
  Volume.review_all(record, allocation.volumes)
end
Record.save_part(record, 'group', group)

-- Pool members may have been holding back while this resource waited.
local has_waited = record.line ~= nil
record.waiting_for = nil
Record.save(record)
WaitQueue.leave(record)
if held or has_waited then Node.offer_capacity(node) else Node.list_capacity(node) end
return reply({ placed = { group = group, allocation = allocation } })

-- Reserves a slot, CPU and memory for a group, and host ports for a new allocation in it.
-- A new group goes on the best node; one that exists stays on its own.
-- In:  lease, changes, group {id, shape, region, arch}, allocation {id, spec, progress, ports}
-- Out: {placed = {group, allocation}}, or {no_room = {lacking, node}} with the resource in a line

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)

local wanted, shape = args.group, args.group.shape
local ports = args.allocation and args.allocation.ports or {}
local group = Record.part(record, 'group', wanted.id)

local function lacking_on(node)
  local held = group.reserved and group.shape or { millicores = 0, mib = 0 }
  local more_cpu, more_memory = shape.millicores - held.millicores, shape.mib - held.mib
  if group.reserved and not args.allocation and more_cpu <= 0 and more_memory <= 0 then return nil end
  local free = Node.free(node)
  if node.state == 'offline' then return 'node_offline' end
  if not Node.is_open(node) then return 'node_closed' end
  if not group.reserved and free.slots < 1 then return 'slots' end
  if more_memory > 0 and more_memory > free.mib then return 'memory' end
  if more_cpu > 0 and more_cpu > free.millicores then return 'cpu' end
  if not Node.has_ports(node, #ports) then return 'ports' end
end

local needs = { millicores = shape.millicores, mib = shape.mib, region = wanted.region, arch = wanted.arch }
local listed_in = group and 'demand:' .. group.node.id or 'demand'
local where = group and (group.reserved and 'grow' or 'start') or (needs.region or '*') .. ':' .. (needs.arch or '*')
local line = table.concat({ listed_in, where, shape.millicores, shape.mib }, ':')

local node, lacking
if group then
  node = Node.get(group.node.id)
  lacking = lacking_on(node)
else
  node, lacking = Node.choose(needs, #ports)
  -- Room that has just appeared is for whoever has waited longest.
  if node and (Line.first(line) or record) ~= record then
    lacking = 'turn'
    Line.wake_first(line)
  end
end

if lacking then
  Line.join(record, { name = line, phase = 'place', listed_in = listed_in })
  call('HSET', key(listed_in), line, cjson.encode(needs))
  return reply({ no_room = { lacking = lacking, node = group and node.name } })
end

local resized = group and group.reserved
if resized then Node.book(node, group.shape, -1) end
group = group or { id = wanted.id, node = { id = node.id, name = node.name }, region = needs.region, arch = needs.arch }
group.shape, group.reserved = shape, true
Node.book(node, shape, 1)
Record.save_part(record, 'group', group)
call('HSET', key('groups', node.id), group.id, record.ref)

local allocation = args.allocation
if allocation then
  allocation.group, allocation.node, allocation.address = group.id, group.node, node.ledger.address
  allocation.ports, allocation.host_ports = nil, {}
  for _, port in ipairs(ports) do
    allocation.host_ports[tostring(port)] = Node.take_port(node)
  end
  Record.save_part(record, 'allocation', allocation)
end

record.waiting_for = nil
Record.save(record)
Line.leave(record)
if resized then Node.offer_room(node) else Node.list_room(node) end
return reply({ placed = { group = group, allocation = allocation } })

-- Reserves a slot, CPU and memory for a group, and host ports for a new allocation in it.
-- A new group goes on the best node; one that exists stays on its own.
-- In:  lease, changes, group {id, shape, region, arch, selector},
--      allocation {id, spec, progress, ports, volumes, image}
-- Out: {placed = {group, allocation}}, or {no_room = {lacking, node}} with the resource in a line

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)

local wanted, shape = args.group, args.group.shape
local ports = args.allocation and args.allocation.ports or {}
local group = Record.part(record, 'group', wanted.id)

local held = group and group.reserved and group.shape
local needs = { millicores = shape.millicores, mib = shape.mib, pooled = record.hidden }
if held then
  needs.slots, needs.millicores, needs.mib = 0, shape.millicores - held.millicores, shape.mib - held.mib
elseif not group then
  needs.region, needs.arch = wanted.region, wanted.arch
  needs.selector = (wanted.selector.fleet or next(wanted.selector.labels)) and wanted.selector or nil
end

local function lacking_on(node)
  if held and not args.allocation and needs.millicores <= 0 and needs.mib <= 0 then return nil end
  local free = Node.free(node)
  if node.state == 'offline' then return 'node_offline' end
  if not Node.is_open(node) then return 'node_closed' end
  if not held and free.slots < 1 then return 'slots' end
  if needs.mib > 0 and needs.mib > free.mib then return 'memory' end
  if needs.millicores > 0 and needs.millicores > free.millicores then return 'cpu' end
  if not Node.has_ports(node, #ports) then return 'ports' end
end

local function lacking_for_new_group(node)
  if not Node.has_ports(node, #ports) then return 'ports' end
  if record.hidden and Pool.must_yield(node) then return 'turn' end
end

local function has_image(node_id)
  return not args.allocation or Image.is_usable(node_id, args.allocation.image, record.project)
end

local listed_in = group and 'demand:' .. group.node.id or 'demand'
local where = group and (held and 'grow' or 'start') or (needs.region or '*') .. ':' .. (needs.arch or '*')
if needs.selector then where = where .. ':' .. redis.sha1hex(cjson.encode(Node.selected_by(needs.selector))) end
local line = table.concat({ listed_in, where, shape.millicores, shape.mib, record.hidden and 'pool' }, ':')

local node, lacking
if group then
  node = Node.get(group.node.id)
  lacking = lacking_on(node)
else
  node, lacking = Node.choose(needs, lacking_for_new_group, has_image)
  -- Room that has just appeared is for whoever has waited longest.
  if node and (Line.first(line) or record) ~= record then
    lacking = 'turn'
    Line.wake_first(line)
  end
end

if lacking then
  if not group and not (record.line and record.line.name == line) then Fleet.note_demand() end
  Line.join(record, { name = line, phase = 'place', listed_in = listed_in })
  call('HSET', key(listed_in), line, cjson.encode(needs))
  local is_crowded = lacking == 'slots' or lacking == 'memory' or lacking == 'cpu'
  if is_crowded and not record.hidden then Pool.make_way(needs, group and node) end
  return reply({ no_room = { lacking = lacking, node = group and node.name } })
end

if held then Node.book(node, held, -1) end
group = group or {
  id = wanted.id, node = { id = node.id, name = node.name },
  region = needs.region, arch = needs.arch, selector = needs.selector,
}
group.shape, group.reserved = shape, true
Node.book(node, shape, 1)
call('HSET', key('groups', node.id), group.id, record.ref)
if record.hidden then Pool.note_room(record, node, true) end
Fleet.note_placement(node)

local allocation = args.allocation
if allocation then
  allocation.group, allocation.node, allocation.address = group.id, group.node, node.ledger.address
  local volumes = allocation.volumes
  allocation.ports, allocation.image, allocation.volumes, allocation.host_ports = nil, nil, nil, {}
  Volume.mount(record, group, allocation, volumes)
  for _, port in ipairs(ports) do
    allocation.host_ports[tostring(port)] = Node.take_port(node)
  end
  Record.save_part(record, 'allocation', allocation)
end
Record.save_part(record, 'group', group)

-- Pool members may have been holding back for it.
local has_waited = record.line ~= nil
record.waiting_for = nil
Record.save(record)
Line.leave(record)
if held or has_waited then Node.offer_room(node) else Node.list_room(node) end
return reply({ placed = { group = group, allocation = allocation } })

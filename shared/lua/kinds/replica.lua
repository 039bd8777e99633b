-- Replicas. Each is a resource of its own, made and retired by its service's lease holder, and never changed: a new
-- revision, a migration or a death gives its index a new replica. An index's volumes are in the service's part
-- `home:INDEX`.

-- Linux's limit for a host name, less `-` and an index.
local LONGEST_STEM = 60
-- Deleting a service does not wait out a long `drain_timeout`.
local LONGEST_DRAIN_ON_DELETE_MS = 30000

Kinds.replica = {}

-- The service's replicas, oldest first. Each is listed until it is seen to be gone.
function Replica.all(service)
  return Record.owned(service, 'replica')
end

function Replica.service(replica)
  return Record.get(replica.resource.ref)
end

function Replica.is_serving(replica)
  return replica.routed and replica.desired == 'running' and replica.state == 'ready'
end

local function node_id(replica)
  local group = Record.parts(replica, 'group')[1]
  return group and group.node.id
end

function Replica.describe_node(id)
  local node = Node.get(id)
  -- A node that was forced out is forgotten in time.
  if not node then return { id = id, name = id, condition = 'removed', is_offline = true } end
  return {
    id = id, name = node.name, condition = Node.condition(node), is_offline = node.state == 'offline',
    free = Node.free(node), lacks = node.ledger.lacks,
  }
end

function Replica.describe(replica)
  local group = Record.parts(replica, 'group')[1]
  return {
    ref = replica.ref, id = replica.id, name = replica.name, index = replica.index, revision = replica.revision,
    state = replica.state, desired = replica.desired, created_at = replica.created_at, since = replica.updated_at,
    routed = replica.routed, was_ready = replica.was_ready, has_volumes = replica.has_volumes,
    error = replica.error, waiting_for = replica.waiting_for, outlook = WaitQueue.outlook(replica),
    node_note = replica.silent_node and Node.note(replica),
    lacks_capacity = replica.line and replica.line.listed_in and true,
    node = group and Replica.describe_node(group.node.id), shape = group and group.shape,
    status = call('HGET', Record.key(replica), 'status') or nil,
  }
end

-- Gives the replica a group on the node that has its index's volumes, unless that node is gone and the service may do
-- without them.
local function bind_to_volumes(service, replica)
  local home = Record.part(service, 'home', replica.index)
  local condition = home and Replica.describe_node(home.node.id).condition
  if not home or condition == 'removed' or condition == 'lost' and service.terms.reschedule then return end
  local group = {
    id = Record.new_id('group', replica.ref), node = home.node, volumes = home.volumes,
    reserved = false, shape = { millicores = 0, mib = 0 },
  }
  for _, held in ipairs(Record.parts(service, 'group')) do
    if held.index == replica.index and held.node.id == home.node.id then
      Record.erase_part(service, 'group', held.id)
      group.id, group.reserved, group.shape = held.id, true, held.shape
    end
  end
  Record.save_part(replica, 'group', group)
  call('HSET', key('groups', group.node.id), group.id, replica.ref)
end

-- `wanted` is {index, revision, routed}. A replica that is `routed` gets requests whenever it is ready.
function Replica.add(service, wanted)
  local revision, id = Service.revision(service, wanted.revision), Record.new_id('rpl', service.ref)
  local replica = Record.create(service.project, 'replica', id, {
    name = service.name:sub(1, LONGEST_STEM) .. '-' .. wanted.index, resource = Record.pointer(service),
    index = wanted.index, revision = revision.id, routed = wanted.routed, has_volumes = revision.has_volumes,
    tasks = revision.tasks, generation = 0, desired = 'running',
  })
  local base = {
    secrets = revision.secrets, pins = revision.pins, health_timeout = service.terms.health_timeout,
    capabilities = service.terms.capabilities,
  }
  local release = call('HGET', Record.key(service), 'release:' .. revision.id)
  call('HSET', Record.key(replica), 'spec', release, 'base', cjson.encode(base))
  if revision.has_volumes then bind_to_volumes(service, replica) end
  Record.set_state(replica, 'pending')
  Job.begin(replica, 'create', { job_id = Record.new_id('job', id), max_attempts = Job.DEFAULT_ATTEMPTS })
  Queue.wake(replica)
end

-- Called when the replica's group is being forgotten, with these volumes in it.
function Replica.leave_home(replica, group, volumes)
  if not next(volumes) then return end
  Record.save_part(Replica.service(replica), 'home', { id = replica.index, node = group.node, volumes = volumes })
end

-- A replica's replacement can go only where its volumes are, so the service holds the reservation until the replacement
-- is made. Returns true if the service took the reservation.
function Replica.transfer_reservation(replica, group)
  local service = Replica.service(replica)
  local has_volumes = false
  for _, listed in pairs(group.volumes or {}) do has_volumes = has_volumes or listed.made end
  if not has_volumes or service.desired ~= 'running' then return false end
  local held = { id = group.id, node = group.node, reserved = true, shape = group.shape, index = replica.index }
  Record.save_part(service, 'group', held)
  call('HSET', key('groups', group.node.id), group.id, service.ref)
  return true
end

-- How many of the service's other indexes are on each node, or are about to be, by node id.
function Replica.crowding(replica)
  local nodes, counts = {}, {}
  for _, other in ipairs(Replica.all(Replica.service(replica))) do
    if other.index ~= replica.index and other.desired ~= 'deleted' then
      nodes[other.index] = node_id(other) or nodes[other.index]
    end
  end
  for _, id in pairs(nodes) do counts[id] = (counts[id] or 0) + 1 end
  return counts
end

function Kinds.replica.before(request, checked)
  if request.verb ~= 'delete' then return end
  local replica = checked.record
  request.state = replica.routed and replica.was_ready and 'draining' or 'stopping'
  -- The service may learn that the node is lost before the replica does.
  local node = replica.state ~= 'lost' and Replica.describe(replica).node
  if node and (node.condition == 'lost' or node.condition == 'removed') then
    Event.note(Replica.service(replica), 'replica_lost', nil, replica.name .. ': node ' .. node.name .. ' is lost')
  end
end

function Kinds.replica.after(replica, request)
  if request.verb == 'delete' then Fleet.note_deletion(replica) end
  if request.verb == 'resume' then
    Route.end_drain(replica)
    Route.touch(replica)
  elseif replica.routed and replica.was_ready then
    local service = Replica.service(replica)
    local longest = service.desired == 'deleted' and LONGEST_DRAIN_ON_DELETE_MS or math.huge
    Route.withdraw(replica, math.min(service.terms.drain_timeout, longest))
  end
end

function Kinds.replica.observed(replica)
  local service = Replica.service(replica)
  replica.was_ready = replica.was_ready or replica.state == 'ready'
  if replica.state == 'failed' or replica.state == 'unhealthy' or replica.state == 'lost' then
    local why = args.changes.reason or (args.error or replica.error or {}).message
    Event.note(service, 'replica_' .. replica.state, nil, replica.name .. (why and ': ' .. why or ''))
  end
  Service.notify(service)
end

-- Notifies the service of what has changed without changing the replica's state: its node's condition, or its wait for
-- capacity.
function Kinds.replica.settled(replica)
  local shown = Replica.describe(replica)
  local plight = (shown.node and shown.node.condition or '') .. (shown.lacks_capacity and ' in line' or '')
  if plight == (replica.plight or '') then return end
  replica.plight = plight
  Service.notify(Replica.service(replica))
end

Kinds.replica.buried = Route.end_drain

-- A service's revisions. Each is a part of the service's record, with what it runs beside it as `release:N`. `revision`
-- is the newest, `stable` the last that was deployed whole, and `target` the one that is aimed for.

local REVISIONS_KEPT = 20

function Service.revision(service, number)
  return number and Record.part(service, 'revision', number)
end

function Service.is_deploying(service)
  return service.target ~= service.stable
end

-- Called when something that the service's planner goes by has changed.
function Service.notify(service)
  service.view = (service.view or 0) + 1
  Record.save(service)
  if service.state ~= 'deleted' then Queue.wake(service) end
end

local function conclude(service, number, outcome, failure)
  local revision = Service.revision(service, number)
  revision.outcome, revision.error = outcome, failure
  Record.save_part(service, 'revision', revision)
end

-- The ports of every spec that may yet be running.
function Service.ports(service, admission)
  local ports = {}
  local function add(source)
    for _, port in ipairs(source and source.ports or {}) do ports[tostring(port.port)] = true end
  end
  add(admission)
  add(service and Service.revision(service, service.stable))
  add(service and Service.revision(service, service.target))
  return ports
end

-- Has the service woken when one of the named services can be reached.
function Service.await(service, names)
  for _, name in ipairs(service.awaits or {}) do call('SREM', key('awaiting', service.project, name), service.ref) end
  for _, name in ipairs(names or {}) do call('SADD', key('awaiting', service.project, name), service.ref) end
  service.awaits = names
  Record.save(service)
end

-- `number` is nil if there is nothing to run.
function Service.aim(service, number)
  local revision = Service.revision(service, number)
  service.target = number
  if revision then
    call('HSET', Record.key(service), 'base', call('HGET', Record.key(service), 'release:' .. number))
  end
  if revision and number ~= service.stable then conclude(service, number, 'deploying') end
  Service.await(service, revision and not revision.pins and revision.requires or nil)
end

local function forget_revision(service, revision)
  Record.erase_part(service, 'revision', revision.id)
  Record.erase_part(service, 'release', revision.id)
  for _, used in pairs(revision.secrets) do Secret.count_use(service.project, used, -1) end
end

-- A replica has copies of what it needs, so only the revisions that may be aimed for again have to stay.
local function prune(service, kept_from)
  for _, revision in ipairs(Record.parts(service, 'revision')) do
    if revision.id < kept_from and revision.id ~= service.stable then forget_revision(service, revision) end
  end
end

function Service.forget_revisions(service)
  service.stable, service.target = nil, nil
  prune(service, math.huge)
end

local function is_of_last_replica(service, index, task)
  for _, own in ipairs((Record.part(service, 'last_replica', index) or {}).tasks or {}) do
    if own == task then return true end
  end
end

-- Forgets the logs of tasks that are not in the stable revision, the new revision, or their index's last replica.
local function forget_logs(service, revision)
  local kept = {}
  for _, tasks in ipairs({ revision.tasks, (Service.revision(service, service.stable) or {}).tasks }) do
    for _, task in ipairs(tasks) do kept[task] = true end
  end
  for _, field in ipairs(call('HKEYS', Record.key(service))) do
    local index, task = field:match('^last_logs:(%d+):(.+)')
    if task and not kept[task] and not is_of_last_replica(service, index, task) then
      call('HDEL', Record.key(service), field)
    end
  end
end

-- Numbers a revision, and deploys it in place of any deploy that is under way.
function Service.revise(service, revision, release)
  if Service.is_deploying(service) then conclude(service, service.target, 'superseded') end
  service.revision = (service.revision or 0) + 1
  revision.id, revision.at, revision.actor = service.revision, now, args.actor
  Record.save_part(service, 'revision', revision)
  call('HSET', Record.key(service), 'release:' .. revision.id, release)
  for _, used in pairs(revision.secrets) do Secret.count_use(service.project, used, 1) end
  Service.aim(service, revision.id)
  prune(service, revision.id - REVISIONS_KEPT + 1)
  forget_logs(service, revision)
end

-- Makes the target the stable revision. From here on, only a new deploy can go back to an earlier revision.
function Service.commit(service)
  if service.stable then conclude(service, service.stable, 'replaced') end
  service.stable = service.target
  conclude(service, service.stable, 'live')
  Route.hold_ports(service, Service.ports(service, service.terms))
  Event.note(service, 'deployed', nil, 'revision ' .. service.stable)
end

function Service.call_off(service, failure)
  conclude(service, service.target, failure and 'failed' or 'cancelled', failure)
  if service.stable then
    Event.note(service, 'rolled_back', nil, 'from revision ' .. service.target .. ' to ' .. service.stable)
  end
  service.called_off = service.target
  Service.aim(service, service.stable)
end

function Service.backends(service)
  local backends = {}
  for _, replica in ipairs(service.desired == 'running' and Replica.all(service) or {}) do
    if Replica.is_serving(replica) then backends[#backends + 1] = Route.backend(replica) end
  end
  return backends
end

function Service.can_be_reached(service)
  return service.stable ~= nil and (service.asleep == true or Service.backends(service)[1] ~= nil)
end

local function required(service)
  local found = {}
  for _, name in ipairs(service.awaits or {}) do
    local other = Record.find(service.project, 'service', name)
    found[name] = other and {
      is_up = Service.can_be_reached(other), gateway_ports = other.gateway_ports,
      ports = (Service.revision(other, other.stable) or {}).ports,
    }
  end
  return found
end

-- All that the service's planner goes by, and that the API shows.
function Service.summary(service)
  local replicas, homes = Replica.all(service), Record.parts(service, 'home')
  for i, replica in ipairs(replicas) do replicas[i] = Replica.describe(replica) end
  for i, home in ipairs(homes) do
    homes[i] = { index = home.id, node = Replica.describe_node(home.node.id) }
  end
  local reservations = Record.parts(service, 'group')
  for i, group in ipairs(reservations) do
    local condition = Replica.describe_node(group.node.id).condition
    reservations[i] = { group = group.id, index = group.index, condition = condition }
  end
  return {
    reservations = unless_empty(reservations), view = service.view or 0, asleep = service.asleep,
    target = Service.revision(service, service.target), stable = Service.revision(service, service.stable),
    replicas = unless_empty(replicas), homes = unless_empty(homes), required = required(service),
  }
end

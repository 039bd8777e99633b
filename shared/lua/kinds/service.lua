-- Requests on services. With a spec come
--   request.release    {text, millicores, mib (as charged), shape, tasks, ports, has_volumes, requires, secrets}:
--                      what a revision runs
--   request.admission  {replicas, hosts, public, reschedule, idle, capabilities (for `idle`), drain_timeout,
--                      health_timeout, volumes}
--   request.action     `scale`, which never deploys; or `rollback`, to the revision `request.source`

local MAX_SERVICES = 500
-- For this long after a service is woken, an exec waits for its replica.
local LONGEST_WAKE_MS = 60 * 1000

Kinds.service = {}

local function newest_secrets(project, names)
  local versions = {}
  for name in pairs(names) do
    local secret = Record.find(project, 'secret', name)
    if not secret then return nil, name end
    versions[name] = { secret = secret.id, version = secret.secret.version }
  end
  return versions
end

local function changed_secrets(project, revision)
  local changed = {}
  for name, used in pairs(revision.secrets) do
    local newest = (newest_secrets(project, { [name] = true }) or {})[name] or {}
    if newest.secret ~= used.secret or newest.version ~= used.version then changed[#changed + 1] = name end
  end
  table.sort(changed)
  return changed
end

-- Whether the spec calls for a deploy; and, if changed secrets are the only reason, their names.
local function is_outdated(record, request)
  local aim = record and Service.revision(record, record.target)
  if not aim or aim.digest ~= redis.sha1hex(request.release.text) then return true end
  local changed = changed_secrets(request.project, aim)
  return changed[1] ~= nil, unless_empty(changed)
end

function Kinds.service.has_news(record, request)
  if request.verb == 'start' then return not record.target end
  if request.action == 'rollback' or record.parked then return true end
  return request.action ~= 'scale' and is_outdated(record, request)
end

-- The revision that the request would deploy, if any, and its release. Only a rollback's secret versions are final at
-- this point.
local function draft(record, request, checked)
  local number = request.source
  if request.verb == 'restart' or request.verb == 'start' and not record.target then
    number = record.target or record.revision
  end
  if number then
    local revision = Service.revision(record, number)
    revision.cause, revision.source = request.action or 'restart', number
    revision.inherited, revision.pins, revision.error = request.source and revision.pins, nil, nil
    return revision, call('HGET', Record.key(record), 'release:' .. number)
  end
  if not request.spec or request.action then return end
  local outdated, secrets = is_outdated(record, request)
  if not outdated then return end
  local release = request.release
  checked.changed_secrets = secrets
  return {
    cause = 'apply', digest = redis.sha1hex(release.text), secrets = release.secrets,
    millicores = release.millicores, mib = release.mib, shape = release.shape, has_volumes = release.has_volumes,
    tasks = release.tasks, ports = unless_empty(release.ports), requires = unless_empty(release.requires),
  }, release.text
end

local function find_cycle(project, start, names, path, seen)
  for _, name in ipairs(names or {}) do
    if name == start then return path .. ' requires ' .. name end
    local other = not seen[name] and Record.find(project, 'service', name)
    seen[name] = true
    local cycle = other and find_cycle(project, start, other.requires, path .. ' requires ' .. name, seen)
    if cycle then return cycle end
  end
end

local function spec_refusal(record, request)
  if not record and call('ZCARD', Record.index(request.project, 'service')) >= MAX_SERVICES then
    return 'limit_reached', 'a project may have ' .. MAX_SERVICES .. ' services'
  end
  for i, host in ipairs(request.admission.hosts) do
    local holder = Record.get(call('HGET', key('hosts'), host))
    if holder and holder ~= record then
      local whose = holder.project == request.project and 'service `' .. holder.name .. '`' or 'another project'
      return 'host_taken', '`' .. host .. '` belongs to ' .. whose, 'hosts[' .. i - 1 .. ']'
    end
  end
  -- A change of `idle` makes no new replica, and so never comes to placement.
  for _, replica in ipairs(record and request.admission.capabilities and Replica.all(record) or {}) do
    local code, message, path = Fit.capability_refusal(replica, request.admission.capabilities, 'idle')
    if code then return code, message, path end
  end
  local name = record and record.name or request.target
  local cycle = find_cycle(request.project, name, request.release.requires, name, {})
  if cycle then return 'requires_cycle', 'would make a cycle: ' .. cycle, 'requires' end
  if request.action ~= 'scale' and Fleet.missing(request.fleet) then return Fleet.missing(request.fleet) end
  return Route.port_refusal(request.project, record, Service.ports(nil, request.release))
end

-- A failed deploy goes back to the stable revision, so the stable revision counts too.
local function demand(replicas, ...)
  local most = { sandboxes = replicas, millicores = 0, mib = 0 }
  for _, revision in pairs({ ... }) do
    most.millicores = math.max(most.millicores, replicas * revision.millicores)
    most.mib = math.max(most.mib, replicas * revision.mib)
  end
  return most
end

function Kinds.service.validate(request, checked)
  local record = checked.record
  if request.verb == 'delete' or request.verb == 'stop' then return end
  if request.spec then
    local code, message, path = spec_refusal(record, request)
    if not code then code, message, path = Volume.growth_refusal(record, request.admission) end
    if code then return code, message, path end
  end
  local revision, release = draft(record, request, checked)
  if revision and not request.source then
    local versions, missing = newest_secrets(request.project, revision.secrets)
    if not versions then return 'secret_missing', 'there is no secret `' .. missing .. '`' end
    revision.secrets = versions
  end
  checked.revision, checked.release = revision, release
  checked.plan = revision
    and { revision = (record and record.revision or 0) + 1, changed_secrets = checked.changed_secrets }
  local replicas = (request.admission or record.terms).replicas
  checked.demand = Resource.desired(record, request) ~= 'running' and demand(replicas) or demand(replicas,
    revision or Service.revision(record, record.target), record and Service.revision(record, record.stable))
  return Quota.refusal(request.project, record, checked.demand)
end

local function hold_hosts(service, hosts)
  for _, host in ipairs(service.hosts or {}) do call('HDEL', key('hosts'), host) end
  for _, host in ipairs(hosts) do call('HSET', key('hosts'), host, service.ref) end
  service.hosts = unless_empty(hosts)
end

local function take_spec(service, request)
  hold_hosts(service, request.admission.hosts)
  service.terms, service.requires, service.has_route = request.admission, unless_empty(request.release.requires), true
  service.terms.hosts, service.terms.ports = nil, unless_empty(request.release.ports)
  Volume.apply_policies(service)
  for _, replica in ipairs(Replica.all(service)) do Usage.note(replica) end
end

function Kinds.service.after(service, request, checked)
  if request.spec then take_spec(service, request) end
  if not checked.metadata_only then service.asleep, service.called_off = nil, nil end
  if checked.revision then
    Service.revise(service, checked.revision, checked.release)
    if service.desired == 'running' then Record.set_state(service, 'deploying') end
  end
  if checked.demand then Quota.raise(service, checked.demand) end
  if request.verb == 'delete' then
    hold_hosts(service, {})
    Service.await(service, nil)
  end
  Route.hold_ports(service, request.verb == 'delete' and {} or Service.ports(service, service.terms))
  Timer.touch(service)
end

-- An update must not show a service that is stopped as deploying.
function Kinds.service.before(request, checked)
  if request.verb == 'put' and checked.record then request.state = nil end
end

function Kinds.service.parked(service, failure)
  if Service.is_deploying(service) then Service.call_off(service, failure) end
end

function Kinds.service.demand(service)
  return demand(service.terms.replicas,
    Service.revision(service, service.called_off), Service.revision(service, service.stable))
end

-- Only a deploy can be undone, and only until its last index has gone over to the new revision.
function Kinds.service.is_committed(service)
  return service.desired ~= 'running' or not Service.is_deploying(service)
end

function Kinds.service.retried(service)
  if service.called_off then Service.aim(service, service.called_off) end
  service.called_off, service.asleep = nil, nil
  Route.hold_ports(service, Service.ports(service, service.terms))
end

function Kinds.service.idle(service)
  for _, replica in ipairs(Replica.all(service)) do
    if next(replica.execs or {}) then return Timer.touch(service) end
  end
  service.asleep = true
  Event.note(service, 'idle')
  Route.touch(service)
  Service.notify(service)
end

-- A gateway has had a request for the service.
function Kinds.service.used(service)
  if service.asleep then
    service.asleep, service.woken_at = nil, now
    Record.set_state(service, 'starting')
    Route.touch(service)
    Service.notify(service)
  end
  Timer.touch(service)
  return true
end

function Kinds.service.wake_for_call(service, wanted)
  if service.desired ~= 'running' or (wanted.replica or 0) >= service.terms.replicas then return false end
  local replica = Replica.choose(service, wanted.replica)
  if replica and Replica.is_serving(replica) then return false end
  if service.asleep then Kinds.service.used(service) end
  return (service.woken_at or 0) + LONGEST_WAKE_MS > now and not (replica and replica.state == 'unhealthy')
end

function Kinds.service.repeated(service, verb)
  if verb == 'start' then Kinds.service.used(service) end
end

function Kinds.service.observed(service, previous)
  if Timer.is_running({ state = previous }) then Timer.arm(service) else Timer.touch(service) end
end

local function has_leaving_replica(service)
  for _, replica in ipairs(Replica.all(service)) do
    if replica.desired == 'deleted' and replica.state ~= 'deleted' then return true end
  end
  return false
end

function Kinds.service.settled(service, outcome)
  if service.desired == 'deleted' then return end
  if outcome == 'done' and not has_leaving_replica(service) then
    local running = service.desired == 'running' and Service.revision(service, service.target) or nil
    Quota.charge(service, demand(service.terms.replicas, running))
  end
  local waiting = call('SMEMBERS', key('awaiting', service.project, service.name))
  for _, ref in ipairs(waiting[1] and Service.can_be_reached(service) and waiting or {}) do
    Service.notify(Record.get(ref))
  end
end

function Kinds.service.route(service)
  local is_closed = service.desired ~= 'running' or not service.target or service.terms.replicas == 0
  return {
    standing = is_closed and 'closed' or service.asleep and 'asleep' or 'open',
    backends = unless_empty(Service.backends(service)),
    access = service.terms.public and 'public' or 'internal',
    hosts = service.hosts, ports = (Service.revision(service, service.target) or service.terms).ports,
  }
end

function Kinds.service.buried(service)
  Quota.charge(service, nil)
  Service.forget_revisions(service)
  Volume.delete_all(service)
end

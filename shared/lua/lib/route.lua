-- What gateways serve. A route is worked out from its records when it is read; `routes` has each sandbox and
-- service by the version at which its route last changed, and `gateways` what each gateway last reported.

-- The gateways' ports are below the nodes' host ports, which services are barred from.
local FIRST_PORT, PORT_COUNT = 10000, 10000
local HELD_PER_TENANT, RESTING_PER_TENANT = 200, 800
-- A port rests for this long, after which a gateway has dropped the routes that it could not confirm.
local PORT_REST_MS = 3600 * 1000
local GATEWAY_SILENCE_MS = 15000
-- After Redis has been down every gateway seems silent, until it next tries.
local GATEWAY_RETURN_MS = 2000

local versions, gateways, silent, hint_wanted = {}, nil, {}, false

-- Notes that the record's route may have changed. Versions follow the clock, so a failover does not repeat them.
function Route.touch(record)
  if record.kind == 'replica' then record = Record.get(record.resource.ref) end
  if not record or not record.has_route then return nil end
  if not versions[record.ref] then
    versions[record.ref] = math.max(now, Route.version() + 1)
    call('HSET', META, 'route_version', versions[record.ref])
    call('ZADD', key('routes'), versions[record.ref], record.ref)
  end
  return versions[record.ref]
end

function Route.version()
  return tonumber(call('HGET', META, 'route_version')) or 0
end

-- The message is only a hint, as in Queue.announce.
function Route.announce()
  if hint_wanted or next(versions) then redis.pcall('PUBLISH', key('routes'), '') end
end

-- The reports of the live gateways, by id; and when each silent one was last heard from, by id.
function Route.gateways()
  if gateways then return gateways, silent end
  local stored = call('HGETALL', key('gateways'))
  gateways = {}
  for i = 1, #stored, 2 do
    local report = cjson.decode(stored[i + 1])
    gateways[stored[i]] = report.seen_at + GATEWAY_SILENCE_MS > now and report or nil
    if not gateways[stored[i]] then silent[stored[i]] = report.seen_at end
  end
  return gateways, silent
end

-- Whether a gateway may have had requests, up to `asked_at`, that it has yet to report. If so it is asked to report.
function Route.awaits_reports(asked_at)
  local live = Route.gateways()
  local is_awaited = next(silent) ~= nil and now < asked_at + GATEWAY_RETURN_MS
  for _, report in pairs(live) do is_awaited = is_awaited or report.seen_at < asked_at end
  hint_wanted = hint_wanted or is_awaited
  return is_awaited
end

-- A gateway that is cut off from Redis goes on serving the routes that it has, and cannot report their requests.
function Route.may_be_served_unseen(record)
  Route.gateways()
  for _, seen_at in pairs(silent) do
    if seen_at >= record.created_at and seen_at + PORT_REST_MS > now then return true end
  end
  return false
end

-- A silent gateway is remembered until it has dropped its routes.
function Route.forget_dead_gateways()
  Route.gateways()
  for id, seen_at in pairs(silent) do
    if seen_at + PORT_REST_MS <= now then call('HDEL', key('gateways'), id) end
  end
end

-- Called when a record's container has just left its route. The container is left alone until the gateways have let go
-- of it.
function Route.withdraw(record, timeout)
  local version = Route.touch(record)
  record.drain = version and { version = version, deadline = now + timeout }
  Record.save(record)
  if version then call('ZADD', key('draining'), record.drain.deadline, record.ref) end
end

-- The deadline of the record's drain, if a live gateway may still send the record requests, or has some in flight.
function Route.draining_until(record)
  local drain = record.drain
  for _, report in pairs(drain and drain.deadline > now and Route.gateways() or {}) do
    if report.seen < drain.version or report.busy[record.id] then return drain.deadline end
  end
end

function Route.end_drain(record)
  if not record.drain then return end
  record.drain = nil
  Record.save(record)
  call('ZREM', key('draining'), record.ref)
end

-- A service that is made again under its name gets its ports back, unless another resource has needed them.
local function port_name(record, port)
  return table.concat({ record.project, record.kind == 'service' and record.name or record.id, port }, ':')
end

local function ports_issued()
  return tonumber(call('HGET', META, 'gateway_ports')) or 0
end

-- `ports` is a set of container ports, as text, that are each to have a port on the gateways.
function Route.port_refusal(project, record, ports)
  local missing = 0
  for port in pairs(ports) do
    missing = missing + (record and (record.gateway_ports or {})[port] and 0 or 1)
  end
  if missing == 0 then return end
  local held = tonumber(call('HGET', key('gateway_ports', 'held'), project)) or 0
  if project ~= DEFAULT_PROJECT and held + missing > HELD_PER_TENANT then
    return 'limit_reached', 'a project may have ' .. HELD_PER_TENANT .. ' ports on the gateway', 'ports'
  elseif call('ZCOUNT', key('gateway_ports', 'resting', project), now, '+inf') >= RESTING_PER_TENANT then
    local message = 'the project has given ' .. RESTING_PER_TENANT .. ' of the gateway\'s ports back in the last hour'
    return 'limit_reached', message, 'ports'
  elseif missing > PORT_COUNT - ports_issued() + call('ZCOUNT', key('gateway_ports', 'resting'), '-inf', now) then
    return 'limit_reached', 'all ' .. PORT_COUNT .. ' of the gateway\'s ports are taken', 'ports'
  end
end

local function take_port(name)
  local ports, resting = key('gateway_ports'), key('gateway_ports', 'resting')
  local port = call('ZREM', resting, name) == 1 and call('HGET', ports, name)
  if not port and ports_issued() < PORT_COUNT then
    port = FIRST_PORT + call('HINCRBY', META, 'gateway_ports', 1) - 1
  elseif not port then
    local rested = call('ZPOPMIN', resting)[1]
    port = call('HGET', ports, rested)
    call('HDEL', ports, rested)
  end
  call('HSET', ports, name, port)
  return tonumber(port)
end

local function rest_port(record, port)
  call('ZADD', key('gateway_ports', 'resting'), now + PORT_REST_MS, port_name(record, port))
  if record.project == DEFAULT_PROJECT then return end
  local own = key('gateway_ports', 'resting', record.project)
  call('ZREMRANGEBYSCORE', own, '-inf', now)
  call('ZADD', own, now + PORT_REST_MS, port_name(record, port))
  call('PEXPIRE', own, PORT_REST_MS)
end

-- Has the record hold a gateway port for each of `ports`, and for no others.
function Route.hold_ports(record, ports)
  local held, change = record.gateway_ports or {}, 0
  for port in pairs(ports) do
    if not held[port] then held[port], change = take_port(port_name(record, port)), change + 1 end
  end
  for port in pairs(held) do
    if not ports[port] then
      rest_port(record, port)
      held[port], change = nil, change - 1
    end
  end
  if change ~= 0 and call('HINCRBY', key('gateway_ports', 'held'), record.project, change) == 0 then
    call('HDEL', key('gateway_ports', 'held'), record.project)
  end
  record.gateway_ports = next(held) and held or nil
  Record.save(record)
  Route.touch(record)
end

-- The host at which users and services reach the gateways' ports; nil if there are live gateways and none of them
-- forwards ports.
function Route.tcp_host()
  local host = call('HGET', META, 'tcp_host')
  if not host then return nil end
  local live = Route.gateways()
  for _, report in pairs(live) do
    if report.tcp_host then return host end
  end
  return not next(live) and host or nil
end

function Route.backend(record)
  return record.backend and { id = record.id, node = record.backend.node, ports = record.backend.ports }
end

function Route.describe(record)
  if record.desired == 'deleted' then return { ref = record.ref } end
  local route, admission = Kinds[record.kind].route(record), record.terms
  route.project, route.kind, route.id, route.name = record.project, record.kind, record.id, record.name
  route.state, route.gateway_ports = record.state, record.gateway_ports
  route.idle_after = admission.idle and admission.idle.after > 0 and admission.idle.after or nil
  return { ref = record.ref, route = route }
end

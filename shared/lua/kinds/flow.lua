-- Flows. `request.admission` is {millicores, mib, public, has_ports, volumes, steps [{id, stage}]}. A flow runs once,
-- and its first job lasts as long as the flow does.

local ENDED = { succeeded = true, failed = true, stopped = true }
local KEPT_MS = 7 * 24 * 3600 * 1000

Kinds.flow = {}

function Flow.has_ended(flow)
  return ENDED[flow.state] or flow.state == 'deleted'
end

-- The step with this id; or nil, and why not. A flow's only step need not be named.
function Flow.step(flow, id)
  local steps, ids = flow.terms.steps, {}
  for i, step in ipairs(steps) do
    if step.id == id or not id and #steps == 1 then return step end
    ids[i] = step.id
  end
  local why = id and 'there is no step `' .. id .. '`' or 'name a `step`'
  return nil, why .. '; there are: ' .. table.concat(ids, ', ')
end

-- The domain that a step's endpoints are named under. It comes from the gateways, since sidecars have no setting for
-- it.
function Flow.domain()
  for _, report in pairs((Route.gateways())) do
    if report.domain then return report.domain end
  end
end

function Kinds.flow.validate(request, checked)
  local flow = checked.record
  if flow and request.verb == 'stop' and Flow.has_ended(flow) then
    return 'not_running', 'flow `' .. flow.name .. '` has already ended as ' .. flow.state
  end
  if flow then return end
  for _, secret in ipairs(request.inline) do
    if not secret.sealed then return 'secret_missing', 'needs a `value`', secret.path end
  end
  if Fleet.missing(request.fleet) then return Fleet.missing(request.fleet) end
  return Quota.refusal(request.project, nil, request.admission, request.replaces)
end

function Kinds.flow.after(flow, request)
  if request.spec then
    flow.terms, flow.has_route = request.admission, request.admission.has_ports or nil
    for _, secret in ipairs(request.inline) do Secret.store(flow, secret.name, secret.sealed) end
    Quota.raise(flow)
  elseif request.verb == 'delete' then
    Timer.arm(flow)
  end
  Route.touch(flow)
end

function Kinds.flow.observed(flow)
  if not Flow.has_ended(flow) then return end
  Quota.charge(flow, nil)
  Volume.delete_all(flow)
  if flow.inline then Secret.erase_all(flow) end
  flow.stage, flow.orders = nil, nil
  Timer.set_ttl(flow, KEPT_MS)
  Timer.arm(flow)
end

function Kinds.flow.used()
  return true
end

function Kinds.flow.route(flow)
  return {
    standing = 'closed', backends = flow.state == 'running' and unless_empty({ Route.backend(flow) }) or nil,
    access = flow.terms.public and 'public' or 'token', tokens = unless_empty(Record.parts(flow, 'token')),
  }
end

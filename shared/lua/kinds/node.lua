-- Requests on nodes. `request.force` gives up on whatever is on the node. `request.buyer` is the fleet that bought the
-- node's server, if that fleet made the request.

Kinds.node = { find = Resource.find_leaving }

function Kinds.node.validate(request, checked)
  local node = checked.record
  if not request.spec or request.buyer then return end
  if node and node.server then
    return 'managed_by_fleet', 'fleet `' .. node.fleet.name .. '` bought this node; change the fleet instead'
  end
  return Fleet.closed_to_own(request.fleet)
end

function Kinds.node.before(request, checked)
  if request.spec and checked.record then Node.list_labels(checked.record, false) end
end

function Kinds.node.after(node, request)
  local verb, scheduling = request.verb, Node.SCHEDULING[request.verb]
  if request.spec then
    Node.list_labels(node, true)
    Node.each_resource(node, Route.touch)
    Fleet.enrol(node, request.buyer or request.fleet and Record.find(SYSTEM, 'fleet', request.fleet))
  end
  if scheduling then
    node.scheduling, node.retiring_since, node.may_reopen = scheduling, nil, nil
    Event.note(node, scheduling)
  end
  if verb == 'delete' then Resource.note_leaving(node, request) end
  if verb == 'delete' or scheduling then
    Node.wake_resources(node)
    Fleet.wake_of(node)
  end
  Node.offer_capacity(node)
  if request.immediate then Queue.interrupt(node) end
end

-- Once a user has asked for a drain too, the node's fleet may no longer call the drain off.
function Kinds.node.repeated(node, verb)
  if verb == 'drain' then node.may_reopen = nil end
  Record.save(node)
end

function Kinds.node.observed(node)
  if node.state == 'healthy' then Image.wake_prepull() end
  Fleet.wake_of(node)
end

function Kinds.node.buried(node)
  Node.erase_keys(node)
  Node.list_labels(node, false)
  Node.list_lacks(node, false)
  Resource.has_left(node)
  Fleet.enrol(node, nil)
end

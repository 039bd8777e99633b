-- Requests on nodes. `request.force` gives up on whatever is on the node.

Kinds.node = { buried = Node.erase_keys }

-- A node's name is free once it is being deleted, but it may still have to be forced out by it.
function Kinds.node.find(request)
  local leaving = request.force and call('HGET', key('leaving'), request.target)
  return leaving and Node.get(leaving) or nil
end

function Kinds.node.after(node, request)
  local verb, scheduling = request.verb, Node.SCHEDULING[request.verb]
  node.scheduling, node.forced = scheduling or node.scheduling, request.force or node.forced
  if scheduling then Event.note(node, scheduling) end
  if verb == 'delete' then call('HSET', key('leaving'), node.name, node.id) end
  if verb == 'delete' or scheduling then Node.wake_residents(node) end
  Node.offer_room(node)
  if request.immediate then Queue.interrupt(node) end
end

function Kinds.node.observed(node)
  if node.state == 'healthy' then Image.wake_prepull() end
end

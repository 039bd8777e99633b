-- Tells whoever reads a sandbox, a flow or a replica that its node is out of reach, from the first failed call until
-- the node is lost. The resource's state is only what a sidecar last saw, and would otherwise read as if all were well.

-- A node is `suspect` with no error between a failed call and its next check.
function Node.is_out_of_reach(node)
  return node.unreachable or node.suspect and not node.error or false
end

-- Called after a change to a node, with what Node.is_out_of_reach said before. The resources on the node carry a mark,
-- `silent_node`, so that reading a resource on a healthy node costs nothing more.
function Node.mark_resources(node, was_out_of_reach)
  local is_out_of_reach = Node.is_out_of_reach(node)
  if is_out_of_reach == was_out_of_reach then return end
  Node.each_resource(node, function(record)
    if is_out_of_reach or record.silent_node == node.id then
      record.silent_node = is_out_of_reach and node.id or nil
      Record.save(record)
    end
  end)
end

-- What a record with the `silent_node` mark is waiting for, if it still runs on a node that is out of reach.
function Node.note(record)
  for _, group in ipairs(Record.parts(record, 'group')) do
    local node = group.reserved and not group.given_up and Node.get(group.node.id)
    if node and Node.is_out_of_reach(node) then
      local cause = node.error and node.error.code ~= 'node_unreachable' and ' (' .. node.error.code .. ')' or ''
      return 'node ' .. node.name .. ', which is unreachable' .. cause .. ', so its state may be out of date'
    end
  end
end

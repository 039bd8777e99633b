-- Sets a node's allocated counts to the sum of the groups that hold a reservation on it, and of its volumes.
-- In:  node (an id)
-- Out: whether the counts were wrong

local node = Node.get(args.node)
if not node or not node.ledger then return reply(false) end

local before = node.ledger.allocated
node.ledger.allocated = Node.nothing()
local groups = call('HGETALL', key('groups', node.id))
for i = 1, #groups, 2 do
  local group = Record.part({ ref = groups[i + 1] }, 'group', groups[i])
  if not group then
    call('HDEL', key('groups', node.id), groups[i])
  elseif group.reserved then
    Node.reserve(node, group.shape, 1)
  else
    node.ledger.allocated.disk = node.ledger.allocated.disk + (group.disk or 0)
  end
end

local after = node.ledger.allocated
local was_wrong = before.slots ~= after.slots or before.millicores ~= after.millicores or before.mib ~= after.mib
  or (before.disk or 0) ~= after.disk
if was_wrong then
  Record.save(node)
  Node.offer_capacity(node)
end
return reply(was_wrong)

-- Stores what a sidecar found when it looked at a node, and offers any room that results.
-- In:  lease, changes, offer {capacity, region, arch, address} (if it was reached), error
-- Out: how many groups are on the node

local node, refusal = Holder.fence()
if not node then return refusal end

if args.offer then
  Node.unlist_room(node)
  local before = node.ledger or { allocated = { slots = 0, millicores = 0, mib = 0 }, ports_issued = 0 }
  node.ledger = args.offer
  node.ledger.allocated, node.ledger.ports_issued = before.allocated, before.ports_issued
end
node.error = args.error
Record.save(node)
Holder.apply_changes(node)
Node.offer_room(node)
return reply(call('HLEN', key('groups', node.id)))

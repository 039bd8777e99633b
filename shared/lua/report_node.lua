-- Stores what a sidecar found when it looked at a node, and offers any free capacity that results.
-- In:  lease, changes, offer {capacity, region, arch, lacks, address} (if the node was reached), error, lost,
--      unguarded (the node is reached over SSH, and has no firewall)
-- Out: how many groups are on the node

local node, refusal = Holder.fence()
if not node then return refusal end

if args.offer then
  Node.unlist_capacity(node)
  Node.list_labels(node, true)
  Node.list_lacks(node, false)
  local before = node.ledger or { allocated = Node.nothing(), ports_issued = 0 }
  node.ledger = args.offer
  node.ledger.allocated, node.ledger.ports_issued = before.allocated, before.ports_issued
  Node.list_lacks(node, true)
end
call(args.unguarded and node.desired ~= 'deleted' and 'SADD' or 'SREM', key('unguarded'), node.id)
local was_unreachable, was_out_of_reach = node.unreachable, Node.is_out_of_reach(node)
node.error, node.suspect, node.unreachable = args.error, args.error and true, not args.offer or nil
-- The time-outs of a node that went offline say nothing of how it runs when it is back.
if args.changes.state == 'offline' then
  node.skipped_until = nil
  call('DEL', key('time_outs', node.id))
end
Node.mark_resources(node, was_out_of_reach)
-- Only reaching a lost node brings it back, whatever another sidecar makes of how it fails.
local is_lost = args.lost or node.lost and not args.offer or false
if (node.lost or false) ~= is_lost or was_unreachable and args.offer then Node.wake_resources(node) end
if is_lost and not node.lost then Fleet.wake_of(node) end
node.lost = is_lost or nil
Record.save(node)
Holder.apply_changes(node)
Node.offer_capacity(node)
return reply(call('HLEN', key('groups', node.id)))

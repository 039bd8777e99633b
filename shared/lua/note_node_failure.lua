-- Notes that a call to a node has failed. The node takes no new work until it has been looked at; and if calls keep
-- timing out, not for a while after that, since a starved node can still pass a check.
-- In:  node (an id), timed_out

local TIME_OUTS, WINDOW_MS, SKIP_MS = 3, 5 * 60 * 1000, 60 * 1000

local node = Node.get(args.node)
if not node or node.state == 'deleted' then return reply() end

if args.timed_out then
  local count = call('INCR', key('time_outs', node.id))
  if count == 1 then call('PEXPIRE', key('time_outs', node.id), WINDOW_MS) end
  if count >= TIME_OUTS then node.skipped_until = now + SKIP_MS end
end
-- A node that is known to be failing is already being looked at, at its own pace.
if not node.error or node.error.code == 'disk_full' then Queue.wake(node) end
local was_out_of_reach = Node.is_out_of_reach(node)
node.suspect = true
Node.mark_resources(node, was_out_of_reach)
Record.save(node)
Node.list_capacity(node)
return reply()

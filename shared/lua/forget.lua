-- Forgets an allocation whose container was seen to be gone. Its host ports are given back.
-- In:  lease, changes, allocation (an id), was_started, abandon (the node is lost, so the container is noted as
--      stale instead, to be removed if the node returns)

local record, refusal = Holder.fence()
if not record then return refusal end

local allocation = Record.part(record, 'allocation', args.allocation)
local node = allocation and Node.get(allocation.node.id)
if node and args.abandon and not (node.lost or node.forced) then return refuse('interrupted', 'its node is back') end

Holder.apply_changes(record)

if allocation then
  if args.abandon then
    call('HSET', key('twins', node.id), allocation.id, record.ref)
    if node.lease then Queue.wake(node) end
  end
  for _, port in pairs(allocation.host_ports) do
    Node.return_port(node, record.project, port, args.was_started or args.abandon)
  end
  Record.erase_part(record, 'allocation', allocation.id)
  Volume.review_all(record, allocation.volumes)
end
return reply()

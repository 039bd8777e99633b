-- Forgets an allocation whose container was seen to be gone. Its host ports begin their rest.
-- In:  lease, changes, allocation (an id)

local record, refusal = Holder.fence()
if not record then return refusal end

Holder.apply_changes(record)

local allocation = Record.part(record, 'allocation', args.allocation)
if allocation then
  local node = Node.get(allocation.node.id)
  for _, port in pairs(allocation.host_ports) do
    Node.return_port(node, port)
  end
  Record.erase_part(record, 'allocation', allocation.id)
end
return reply()

-- One page of the allocations on a node, for the heartbeat. Those in a sidecar's hands are left out.
-- In:  node (an id), cursor
-- Out: {cursor ('0' at the end), residents [{ref, allocation}]}

local page, residents = call('HSCAN', key('groups', args.node), args.cursor, 'COUNT', 100), {}
for i = 1, #page[2], 2 do
  local group, record = page[2][i], Record.get(page[2][i + 1])
  for _, allocation in ipairs(record and not record.lease and Record.parts(record, 'allocation') or {}) do
    if allocation.group == group then residents[#residents + 1] = { ref = record.ref, allocation = allocation } end
  end
end
return reply({ cursor = page[1], residents = unless_empty(residents) })

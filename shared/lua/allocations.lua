-- One page of the allocations on a node, for the heartbeat. The allocations of leased resources are left out.
-- In:  node (an id), cursor
-- Out: {cursor ('0' at the end), allocations [{ref, allocation}]}

-- `HSCAN` gives a small hash whole, so the cursor is the last group's id.
local PAGE = 25

local groups, allocations = {}, {}
for _, id in ipairs(call('HKEYS', key('groups', args.node))) do
  if id > args.cursor then groups[#groups + 1] = id end
end
table.sort(groups)
for i = 1, math.min(#groups, PAGE) do
  local record = Record.get(call('HGET', key('groups', args.node), groups[i]))
  for _, allocation in ipairs(record and not record.lease and Record.parts(record, 'allocation') or {}) do
    if allocation.group == groups[i] then
      allocations[#allocations + 1] = { ref = record.ref, allocation = allocation }
    end
  end
end
return reply({ cursor = #groups > PAGE and groups[PAGE] or '0', allocations = unless_empty(allocations) })

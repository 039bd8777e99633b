-- Extends leases.
-- In:  leases [[ref, token]] (not empty), lease_ms
-- Out: for each lease, held | interrupted | lost

local standings = {}
for i, lease in ipairs(args.leases) do
  standings[i] = Queue.standing(lease[1], lease[2]) or 'held'
  if standings[i] ~= 'lost' then call('ZADD', LEASES, now + args.lease_ms, lease[1]) end
end
return reply(standings)

-- Extends leases.
-- In:  leases (not empty), lease_ms
-- Out: for each lease, held | interrupted | lost

local standings = {}
for i, lease in ipairs(args.leases) do
  local record = Holder.leased(lease)
  if record then
    call('ZADD', key('leases'), now + args.lease_ms, lease.ref)
    standings[i] = Holder.is_outdated(record, lease) and 'interrupted' or 'held'
  else
    standings[i] = 'lost'
  end
end
return reply(standings)

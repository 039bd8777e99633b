-- Brackets the moment in which an upload is written into a sandbox. The write begins only if the container's files are
-- still the ones that count, and no migration or archive copies them until the write has ended.
-- In:  id (the call's), ref, allocation (an id), stage (begin | renew | end)

local uploads = PendingVolumes.uploads(args.ref)

if args.stage == 'begin' then
  local record = Record.get(args.ref)
  local allocation = record and record.desired ~= 'deleted' and Record.part(record, 'allocation', args.allocation)
  if not allocation or Record.part(record, 'group', allocation.group).given_up or PendingVolumes.is_leaving(record) then
    return refuse('not_running', 'it was archived, moved, replaced or deleted during the upload; nothing was written')
  end
elseif (tonumber(call('ZSCORE', uploads, args.id)) or 0) < now then
  return refuse('call_ended', 'the sidecar lost touch with Redis during the upload; send it again')
end

if args.stage == 'end' then
  call('ZREM', uploads, args.id)
  -- The next backup goes by the sandbox's last activity to tell that the files have changed.
  local record = Record.get(args.ref)
  if record then Timer.touch(record) end
else
  call('ZADD', uploads, now + Call.LEASE_MS, args.id)
  call('PEXPIRE', uploads, Call.LEASE_MS)
end
return reply()

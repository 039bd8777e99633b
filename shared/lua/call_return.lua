-- Puts a call that a sidecar has taken, and has not begun, back at the head of the queue for another sidecar.
-- In:  id, ref, request

Call.end_exec(args.ref, args.id)
if call('EXISTS', Call.key(args.id)) == 1 then
  call('HSET', Call.key(args.id), 'request', args.request)
  call('LPUSH', key('calls'), args.id)
  call('PEXPIRE', key('calls'), Call.LEASE_MS)
  Call.notify(key('calls', 'bell'))
end
return reply()

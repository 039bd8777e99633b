-- Puts a call that a sidecar has taken, and has not begun, back at the head of the queue for another sidecar.
-- In:  id, request

Call.end_exec(args.id)
if call('EXISTS', Call.key(args.id)) == 1 then
  call('HSET', Call.key(args.id), 'request', args.request)
  Call.enqueue(args.id, 'LPUSH')
end
return reply()

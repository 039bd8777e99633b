-- Puts a call that a sidecar has taken, and has not begun, back at the head of the queue for another sidecar.
-- In:  id, request, keeps_awake

if type(args.keeps_awake) == 'string' then Call.let_idle(args.id, args.keeps_awake) end
if call('EXISTS', Call.key(args.id)) == 1 then
  call('HSET', Call.key(args.id), 'request', args.request)
  Call.enqueue(args.id, 'LPUSH')
end
return reply()

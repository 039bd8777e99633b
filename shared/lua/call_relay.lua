-- One side of a call renews its lease, says how far it has read, and writes. ARGV[6..] are the frames.
-- In:  id, tenant, side, read {bytes, last (an entry's id)}, is_last, widen {shares, fraction},
--      and from the server: keeps_awake (a ref), is_over (the call's work is done, though frames may follow)
-- Out: {read (bytes, by the other side), ended (the other side has written its last frame), is_wide}

local UNREAD_MS = 60000

local id, side = args.id, args.side
local other = side == 'client' and 'server' or 'client'
local state = Call.key(id)

if args.keeps_awake and args.is_over then
  Call.let_idle(id, args.keeps_awake)
elseif args.keeps_awake then
  Call.keep_awake(id, args.keeps_awake)
end

local stored = call('HMGET', state, 'served_until', other .. ':read', other, 'wide')
local served_until, peer_read, peer_ended, wide = stored[1], stored[2], stored[3], tonumber(stored[4])
if not served_until then return refuse('call_ended', 'the call has expired') end
if side == 'client' and args.is_last then
  Call.erase(id, args.tenant, wide)
  return reply({ read = 0, ended = true })
end

if args.widen and not wide then wide = Call.widen(id, args.tenant, args.widen.shares, args.widen.fraction) end
if args.read then
  call('XTRIM', Call.key(id, other), 'MINID', args.read.last)
  call('XDEL', Call.key(id, other), args.read.last)
  call('HSET', state, side .. ':read', args.read.bytes)
end
-- Once the server has ended, the time that its answer may lie unread counts from the client's last read.
if args.read and side == 'client' and peer_ended then
  served_until = now
  call('HSET', state, 'served_until', now)
end
if args.is_last then call('HSET', state, side, 'ended') end
if args.read or args.is_last then Call.notify(Call.key(id, other .. ':window')) end

for i = 6, #ARGV do call('XADD', Call.key(id, side), '*', 'frame', ARGV[i]) end

if side == 'server' then
  call('HSET', state, 'served_until', now + Call.LEASE_MS)
  call('PEXPIRE', Call.key(id, side), Call.LEASE_MS)
elseif tonumber(served_until) <= now and not peer_ended then
  local was_taken = call('HEXISTS', state, 'request') == 0
  local memo = not was_taken and call('HGET', state, 'memo')
  if memo then
    call('DEL', prefix .. memo)
    call('HDEL', state, 'memo')
  end
  if was_taken then return refuse('sidecar_lost', 'the sidecar that served this call went away; it may have run') end
  return refuse('no_sidecar', 'no sidecar took the call, so it has not run')
elseif tonumber(served_until) + UNREAD_MS <= now then
  return refuse('call_ended', 'the call\'s answer was left unread for a minute')
else
  Call.renew(id, args.tenant, wide)
end
return reply({ read = tonumber(peer_read) or 0, ended = peer_ended ~= false, is_wide = wide ~= nil })

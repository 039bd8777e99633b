-- Notes that a sidecar cannot do something, such as reach a node, or that it can again.
-- In:  sidecar (an id), subject, message (absent if it can again), sidecar_silence_ms
-- Out: whether another live sidecar has no fault with that subject, and so is worth leaving the work to

-- A sidecar notes a fault again for as long as the fault lasts, so this expiry only clears up after a sidecar that has
-- gone.
local KEPT_MS = 5 * 60 * 1000

local own = key('faults', args.sidecar)
local has_changed
if args.message then
  has_changed = call('HSET', own, args.subject, args.message) == 1
  call('PEXPIRE', own, KEPT_MS)
else
  has_changed = call('HDEL', own, args.subject) == 1
end

local has_peers, has_able_peer = false, false
for _, description in ipairs(call('ZRANGEBYSCORE', key('sidecars'), now - args.sidecar_silence_ms, '+inf')) do
  local id = cjson.decode(description).id
  if id ~= args.sidecar then
    has_peers = true
    has_able_peer = has_able_peer or not call('HGET', key('faults', id), args.subject)
  end
end

-- The other sidecars then check the same subject side by side, so that a dead node does not time out for each in turn.
if has_changed and has_peers then redis.pcall('PUBLISH', key('wake'), 'check ' .. args.subject) end
return reply(has_able_peer)

-- Hands a sidecar the calls that are waiting.
-- In:  depth (of the records)
-- Out: {calls [{id, ref, container, request, key, keeps_awake}]}, with the refs' records

local BATCH = 32

local calls = {}

for _, id in ipairs(call('LPOP', CALLS, BATCH) or {}) do
  local fields = call('HMGET', Call.key(id), 'ref', 'request', 'served_until', 'key', 'keeps_awake', 'container')
  local ref, request, served_until, key, keeps_awake, container = unpack(fields)
  if ref and tonumber(served_until) > now and Facts.record(ref, args.depth) then
    call('HDEL', Call.key(id), 'request')
    call('HSET', Call.key(id), 'served_until', now + Call.LEASE_MS)
    if keeps_awake then Call.keep_awake(id, keeps_awake) end
    calls[#calls + 1] = {
      id = id, ref = ref, request = request,
      container = container or nil, key = key or nil, keeps_awake = keeps_awake or nil,
    }
  end
end
if call('EXISTS', CALLS) == 1 then Call.notify(CALLS .. ':notifier') end

return reply({ calls = unless_empty(calls) })

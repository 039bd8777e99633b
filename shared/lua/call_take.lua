-- Hands a sidecar the calls that are waiting, and the execs whose own sidecar has gone silent.
-- In:  depth (of the records)
-- Out: {calls [{id, ref, container, and request or else abandoned {user, process}}]}, with the refs' records

local BATCH = 32

local calls = {}

for _, id in ipairs(call('LPOP', CALLS, BATCH) or {}) do
  local fields = call('HMGET', Call.key(id), 'ref', 'request', 'served_until', 'exec', 'keeps_awake', 'container')
  local ref, request, served_until, user, keeps_awake, container = unpack(fields)
  if ref and tonumber(served_until) > now and Facts.record(ref, args.depth) then
    call('HDEL', Call.key(id), 'request')
    call('HSET', Call.key(id), 'served_until', now + Call.LEASE_MS)
    if user then Call.begin_exec(id, ref, user, keeps_awake) end
    calls[#calls + 1] = { id = id, ref = ref, request = request, container = container or nil }
  end
end
if call('EXISTS', CALLS) == 1 then Call.notify(CALLS .. ':notifier') end

for _, id in ipairs(QUERIES.DUE('v2:execs', BATCH)) do
  call('ZADD', EXECS, now + Call.LEASE_MS, id)
  local ref, user, process = unpack(call('HMGET', EXECS .. ':call:' .. id, 'ref', 'user', 'process'))
  if ref and Facts.record(ref, args.depth) then
    local abandoned = { user = user ~= '' and user or nil, process = process or nil }
    calls[#calls + 1] = { id = id, ref = ref, abandoned = abandoned }
  else
    Call.end_exec(id)
  end
end

return reply({ calls = unless_empty(calls) })

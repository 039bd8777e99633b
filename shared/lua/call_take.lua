-- Hands a sidecar the calls that are waiting, and the execs whose own sidecar has gone silent.
-- Out: {calls [{id, ref, project, allocations, nodes, and request or else abandoned {user, process}}]}

local BATCH = 32

local calls = {}

local function hand_over(record, taken, task)
  taken.ref, taken.project, taken.nodes = record.ref, record.project, {}
  local allocations = {}
  for _, allocation in ipairs(Record.parts(record, 'allocation')) do
    local node = Node.get(allocation.node.id)
    if not node.forced then taken.nodes[node.id] = Node.connection_info(node) end
    if not task or allocation.task == task then allocations[#allocations + 1] = allocation end
  end
  taken.allocations = unless_empty(allocations)
  calls[#calls + 1] = taken
end

for _, id in ipairs(call('LPOP', key('calls'), BATCH) or {}) do
  local fields = call('HMGET', Call.key(id), 'ref', 'request', 'served_until', 'exec', 'task')
  local ref, request, served_until, exec, task = unpack(fields)
  if ref and tonumber(served_until) > now then
    in_isolation(ref, function()
      local record = Record.get(ref)
      if not record then return end
      call('HDEL', Call.key(id), 'request')
      call('HSET', Call.key(id), 'served_until', now + Call.LEASE_MS)
      if exec then Call.begin_exec(record, id, exec) end
      hand_over(record, { id = id, request = request }, task)
    end)
  end
end
if call('EXISTS', key('calls')) == 1 then Call.notify(key('calls', 'bell')) end

for _, entry in ipairs(call('ZRANGEBYSCORE', key('execs'), '-inf', now, 'LIMIT', 0, BATCH)) do
  local id, ref = entry:match('(%S+) (.+)')
  call('ZADD', key('execs'), now + Call.LEASE_MS, entry)
  in_isolation(ref, function()
    local record = Record.get(ref)
    if not record then return call('ZREM', key('execs'), entry) end
    hand_over(record, { id = id, abandoned = record.execs[id] })
  end)
end

return reply({ calls = unless_empty(calls) })

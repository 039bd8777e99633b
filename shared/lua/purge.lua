-- Erases one batch of the finished jobs and deleted resources whose retention has ended. Retention gives way when
-- Redis is short of memory.
-- In:  retention_ms, limit
-- Out: how many records were in the batch

local retention = Budget.is_redis_short() and Budget.SHORT_RETENTION_MS or args.retention_ms
local ended = call('ZRANGEBYSCORE', key('retired'), '-inf', now - retention, 'LIMIT', 0, args.limit)
for _, ref in ipairs(ended) do
  if not in_isolation(ref, function() Record.purge(ref) end) then call('ZADD', key('retired'), now, ref) end
end
-- Records that were retired too recently for this pass must not wait for the next minute tick.
if Budget.is_redis_short() and call('EXISTS', key('retired')) == 1 then Budget.erase_soon() end
return reply(#ended)

-- Erases one batch of the finished jobs and deleted resources whose retention has ended.
-- In:  retention_ms, limit
-- Out: how many

local ended = call('ZRANGEBYSCORE', key('retired'), '-inf', now - args.retention_ms, 'LIMIT', 0, args.limit)
for _, ref in ipairs(ended) do
  local record = Record.get(ref)
  if record then
    Resource.hook(record.kind, 'erased', record)
    Record.erase(record)
  end
  call('ZREM', key('retired'), ref)
end
return reply(#ended)

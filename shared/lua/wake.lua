-- Has resources looked at again, with no job.
-- In:  refs

for _, ref in ipairs(args.refs) do
  local record = Record.get(ref)
  if record and record.state ~= 'deleted' then Queue.wake(record) end
end
return reply()

-- The schedules that are due.
-- In:  at (the tick's time; Redis's is used if it is later), offset, limit
-- Out: {now, schedules}

local at, schedules = math.max(args.at, now), {}
for _, ref in ipairs(call('ZRANGEBYSCORE', key('schedules'), '-inf', at, 'LIMIT', args.offset, args.limit)) do
  if not in_isolation(ref, function() table.insert(schedules, Record.view(Record.get(ref))) end) then
    call('ZADD', key('schedules'), at + DAMAGED_RETRY_MS, ref)
  end
end
return reply({ now = at, schedules = unless_empty(schedules) })

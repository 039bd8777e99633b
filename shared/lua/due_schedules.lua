-- The schedules that are due.
-- In:  at (the tick's time; Redis's is used if it is later), offset, limit
-- Out: {now, schedules}

local at, schedules = math.max(args.at, now), {}
for i, ref in ipairs(call('ZRANGEBYSCORE', key('schedules'), '-inf', at, 'LIMIT', args.offset, args.limit)) do
  schedules[i] = Record.snapshot(Record.get(ref))
end
return reply({ now = at, schedules = unless_empty(schedules) })

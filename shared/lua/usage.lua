-- One page of a project's open meters, or of what was metered on a day.
-- In:  project, day (since 1970; absent for the open meters), cursor
-- Out: {now, cursor ('0' at the end), entries (JSON, by field)}

local source = args.day and key('metered', args.project, args.day) or key('meters', args.project)
local page, entries = call('HSCAN', source, args.cursor, 'COUNT', 500), {}
for i = 1, #page[2], 2 do entries[page[2][i]] = page[2][i + 1] end
return reply({ now = now, cursor = page[1], entries = entries })

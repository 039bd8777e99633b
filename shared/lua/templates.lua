-- One page of the templates of all projects, for pre-pulling.
-- In:  cursor
-- Out: {cursor ('0' at the end), templates}

local page, templates = call('SSCAN', key('templates'), args.cursor, 'COUNT', 20), {}
for i, ref in ipairs(page[2]) do templates[i] = Record.view(Record.get(ref)) end
return reply({ cursor = page[1], templates = unless_empty(templates) })

-- The samples that the minute tick has kept.
-- Out: the samples, oldest first, as the text of a JSON list

return reply('[' .. table.concat(call('LRANGE', key('history'), 0, -1), ',') .. ']')

-- What a fleet's server reported to /v1/join, if it has reported.
-- In:  name
-- Out: the report, or null

return reply(call('GET', key('report', args.name)) or nil)

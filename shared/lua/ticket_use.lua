-- Reads what a join token is good for. With a request or a report, uses the token up.
-- In:  digest, and perhaps request (see lib/resource.lua) or report (opaque)
-- Out: {name, spec}

local stored = call('GET', key('ticket', args.digest))
if not stored then
  return refuse('unauthorized', 'the join token is not valid; it works once, for a day, until a newer one is made')
end
local ticket = cjson.decode(stored)

if args.request then
  local checked = Resource.check(args.request)
  if checked.refused then return cjson.encode(checked) end
  Resource.apply(args.request, checked)
elseif args.report then
  Fleet.keep_report(ticket.name, args.report)
end
if args.request or args.report then
  call('DEL', key('ticket', args.digest), key('ticket_for', ticket.name))
end
return reply(ticket)

-- Lets a user's own machine add itself as a node, once.
-- In:  digest (the token's), name, spec (opaque), fleet (the name in the spec)
-- Out: when the token expires

local code, message, path = Kinds.node.validate(args, { record = Record.find(SYSTEM, 'node', args.name) })
if code then return cjson.encode({ refused = { code = code, message = message, path = path } }) end

return reply(Fleet.issue_ticket(args.digest, { name = args.name, spec = args.spec }))

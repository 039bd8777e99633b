-- The tokens for a sandbox's or a flow's URLs. Only their digests are stored.
-- In:  project, kind, target, and perhaps one of: mint {id, digest, ttl}, revoke (an id), revoke_all
-- Out: {view, tokens (the one that was minted; those that were revoked; otherwise those that are good)}

local MAX_TOKENS = 100

local record = Record.find(args.project, args.kind, args.target)
if not record then return Record.not_found(args.kind, args.target) end
if record.desired == 'deleted' then
  return refuse('deleted', args.kind .. ' `' .. args.target .. '` has been deleted')
end

local good, dropped, revoked = {}, {}, {}
for _, token in ipairs(Record.parts(record, 'token')) do
  local is_good = token.expires_at > now
  if is_good and (args.revoke_all or args.revoke == token.id) then table.insert(revoked, token) end
  table.insert(is_good and not args.revoke_all and args.revoke ~= token.id and good or dropped, token)
end
if args.revoke and not revoked[1] then return Record.not_found('token', args.revoke) end
if args.mint and #good >= MAX_TOKENS then
  return refuse('limit_reached', 'it may have ' .. MAX_TOKENS .. ' tokens; revoke one, or let one expire')
end

for _, token in ipairs(dropped) do Record.erase_part(record, 'token', token.id) end
local tokens = (args.revoke or args.revoke_all) and revoked or good
if args.mint then
  tokens = { { id = args.mint.id, digest = args.mint.digest, created_at = now, expires_at = now + args.mint.ttl } }
  Record.save_part(record, 'token', tokens[1])
end
if args.mint or revoked[1] then Route.touch(record) end
table.sort(tokens, function(a, b) return a.created_at > b.created_at end)
return reply({ view = Record.view(record), tokens = unless_empty(tokens) })

-- A service with the revisions that it keeps.
-- In:  project, target
-- Out: {view, revisions [{revision, release}]}, newest first

local service = Record.find(args.project, 'service', args.target)
if not service then return Record.not_found('service', args.target) end

local revisions = Record.parts(service, 'revision')
table.sort(revisions, function(a, b) return a.id > b.id end)
for i, revision in ipairs(revisions) do
  revisions[i] = { revision = revision, release = call('HGET', Record.key(service), 'release:' .. revision.id) }
end
return reply({ view = Record.view(service), revisions = unless_empty(revisions) })

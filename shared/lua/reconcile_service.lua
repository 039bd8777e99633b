-- Changes a service's replicas as its planner asks, all at once; or not at all, if what the planner went by has
-- changed.
-- In:  lease, changes, view (the counter in the resource view that the planner went by), resolved (for the target
--      revision; opaque), add [{index, revision, routed}], admit, retire, pause, resume (refs), commit
-- Out: the service's view

local service, refusal = Holder.fence()
if not service then return refusal end

if args.resolved then
  local revision = Service.revision(service, service.target)
  revision.pins, revision.inherited = args.resolved, nil
  Record.save_part(service, 'revision', revision)
  Service.await(service, nil)
end
if args.view ~= (service.view or 0) then return reply(Record.view(service)) end

Holder.apply_changes(service)
for _, ref in ipairs(args.admit) do
  local replica = Record.get(ref)
  replica.routed = true
  Record.save(replica)
  Route.touch(service)
end
for verb, refs in pairs({ delete = args.retire, pause = args.pause, resume = args.resume }) do
  for _, ref in ipairs(refs) do Resource.order(Record.get(ref), verb) end
end
for _, wanted in ipairs(args.add) do Replica.add(service, wanted) end
if args.commit then Service.commit(service) end
return reply(Record.view(service))

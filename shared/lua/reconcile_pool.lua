-- Changes a template's pool as its planner asks, and describes the pool.
-- In:  lease, changes, image {identity, digest, checked_at}, add (how many), spec (a member's), discard (refs)
-- Out: {members [{ref, ready, since}], requests (times), quota_left (how many more members fit), retry_at}

local DOUBTFUL_AT_ONCE = 20

local template, refusal = Holder.fence()
if not template then return refusal end

Holder.apply_changes(template)

if args.image then
  local before = template.image
  template.image = args.image
  Record.save(template)
  local has_changed = before and (before.identity ~= args.image.identity or before.digest ~= args.image.digest)
  if has_changed then Event.note(template, 'image_changed') end
  if has_changed or not before then
    Pool.flush(template)
    Image.wake_prepull()
  end
end

for _, ref in ipairs(args.discard) do
  local member = Record.get(ref)
  if member and member.pool == template.ref then Resource.order(member, 'delete') end
end
-- Doubtful members are from before a failover, and so are the oldest.
for _ = 1, DOUBTFUL_AT_ONCE do
  local oldest = Record.first_in(key('members', template.ref))
  if not oldest or not Record.is_doubtful(oldest) then break end
  Resource.order(oldest, 'delete')
end
for _ = 1, math.min(args.add, Quota.pool_allowance(template.project, template.terms) or args.add) do
  Pool.add(template, args.spec)
end

local members, requests = {}, {}
for i, ref in ipairs(call('ZRANGE', key('members', template.ref), 0, -1)) do
  local ready_at = tonumber(call('ZSCORE', key('warm', template.ref), ref))
  members[i] = { ref = ref, ready = ready_at ~= nil, since = ready_at or Record.get(ref).created_at }
end
for i, at in ipairs(call('LRANGE', key('requests', template.ref), 0, -1)) do requests[i] = tonumber(at) end

return reply({
  members = unless_empty(members),
  requests = unless_empty(requests),
  quota_left = Quota.pool_allowance(template.project, template.terms),
  retry_at = template.retry_at,
})

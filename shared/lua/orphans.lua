-- Which of the containers, volumes and networks found on a node have no record, and since when.
-- In:  node (an id), installation (the one in their labels), containers [{id, resource, allocation}],
--      volumes, networks (the refs that they are labelled with)
-- Out: {containers (by id, when each was first found to be an orphan), volumes, networks (those with no
--      record)}; or {} if `installation` is not the one that Redis has

-- The installation's id is read with the records, so that an emptied Redis cannot make everything look like an orphan.
if call('HGET', META, 'installation') ~= args.installation then return reply({}) end

local sightings, orphans = key('orphans', args.node), {}
for _, container in ipairs(args.containers) do
  if call('HEXISTS', key('record', container.resource), 'allocation:' .. container.allocation) == 0 then
    call('HSETNX', sightings, container.id, now)
    orphans[container.id] = tonumber(call('HGET', sightings, container.id))
  end
end
for _, id in ipairs(call('HKEYS', sightings)) do
  if not orphans[id] then call('HDEL', sightings, id) end
end

local function unrecorded(refs)
  local found = {}
  for _, ref in ipairs(refs) do
    local record = Record.get(ref)
    -- A flow that ended while its node was lost has left its network there.
    if not record or record.kind == 'flow' and Flow.has_ended(record) then found[#found + 1] = ref end
  end
  return unless_empty(found)
end

return reply({ containers = orphans, volumes = unrecorded(args.volumes), networks = unrecorded(args.networks) })

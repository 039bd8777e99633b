-- Which of the containers and volumes found on a node have no record, and since when that has been so.
-- In:  node (an id), installation (the one in their labels), containers [{id, resource, allocation}],
--      volumes (refs)
-- Out: {containers (by id, when each was first found to be an orphan), volumes (those with no record)}

-- Read with the records, so that an emptied Redis cannot make everything look like an orphan.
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

local volumes = {}
for _, ref in ipairs(args.volumes) do
  if not Record.get(ref) then volumes[#volumes + 1] = ref end
end
return reply({ containers = orphans, volumes = unless_empty(volumes) })

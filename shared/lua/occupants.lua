-- What is on a node, each named as the resource that a user would move or delete.
-- In:  node (an id)
-- Out: {occupants [{project, kind, name, state}]}

local occupants, seen = {}, {}

local function add(record)
  if seen[record.ref] then return end
  seen[record.ref] = true
  -- Volumes' names are not unique, so commands take their ids.
  local name = record.kind == 'volume' and record.id or record.name
  occupants[#occupants + 1] = { project = record.project, kind = record.kind, name = name, state = record.state }
end

local volumes = {}
Node.each_resource(Node.get(args.node), function(record)
  if record.kind == 'volume' then
    volumes[#volumes + 1] = record
  else
    add(record.kind == 'replica' and Replica.service(record) or record)
  end
end)
-- A volume leaves with its owner, so it is not listed if the owner is on this node too.
for _, volume in ipairs(volumes) do
  if volume.kept or not (volume.resource and seen[volume.resource.ref]) then add(volume) end
end
return reply({ occupants = unless_empty(occupants) })

-- Volumes. Each is a resource with an unreserved group of its own, which pins it to its node and keeps that
-- node from leaving. The group that mounts it lists it in `volumes`, by name, as {id, made}.

local function record_of(owner, listed)
  return Record.get(Record.ref(owner.project, 'volume', listed.id))
end

local function create(owner, node, name)
  local volume = Record.create(owner.project, 'volume', Record.new_id('vol', owner.ref), {
    name = name, resource = Record.pointer(owner), node = node.name, hidden = owner.hidden,
    generation = 1, desired = 'running',
  })
  local group = { id = volume.id, node = node, reserved = false, shape = { millicores = 0, mib = 0 } }
  Record.save_part(volume, 'group', group)
  call('HSET', key('groups', node.id), group.id, volume.ref)
  return { id = volume.id, made = false }
end

-- Gives a new allocation the group's volumes of these names, adding those that it lacks.
function Volume.mount(owner, group, allocation, names)
  for _, name in ipairs(names) do
    group.volumes, allocation.volumes = group.volumes or {}, allocation.volumes or {}
    group.volumes[name] = group.volumes[name] or create(owner, group.node, name)
    allocation.volumes[name] = group.volumes[name]
    Record.set_state(record_of(owner, group.volumes[name]), 'attached')
  end
end

-- The allocation's volumes exist on the node, and from now on may hold a user's files.
function Volume.mark_made(owner, allocation)
  local group = Record.part(owner, 'group', allocation.group)
  for name in pairs(allocation.volumes or {}) do group.volumes[name].made = true end
  Record.save_part(owner, 'group', group)
end

-- After `gone` has been forgotten.
function Volume.unmount(owner, gone)
  for name, listed in pairs(gone.volumes or {}) do
    local is_mounted = false
    for _, other in ipairs(Record.parts(owner, 'allocation')) do
      is_mounted = is_mounted or other.group == gone.group and (other.volumes or {})[name]
    end
    if not is_mounted then Record.set_state(record_of(owner, listed), 'detached') end
  end
end

-- Its group is being forgotten. What may hold files is kept until its sandbox, or a user, deletes it.
function Volume.leave_behind(owner, group)
  for _, listed in pairs(group.volumes or {}) do
    local volume = record_of(owner, listed)
    if volume.hidden or not listed.made then Resource.order(volume, 'delete') else Queue.wake(volume) end
  end
end

function Volume.reveal(owner)
  for _, group in ipairs(Record.parts(owner, 'group')) do
    for _, listed in pairs(group.volumes or {}) do
      local volume = record_of(owner, listed)
      volume.resource = Record.pointer(owner)
      Record.reveal(volume)
    end
  end
end

function Volume.delete_all(owner)
  for _, ref in ipairs(call('ZRANGE', Record.index(owner.project, 'volume', 'resource', owner.id), 0, -1)) do
    Resource.order(Record.get(ref), 'delete')
  end
end

Kinds.volume = {}

function Kinds.volume.object(_, checked)
  local volume = checked.record
  if volume.state == 'attached' then
    return 'volume_in_use', 'sandbox `' .. volume.resource.name .. '` mounts it; take it out of `volumes` first'
  end
end

-- It is only ever deleted.
function Kinds.volume.after(volume)
  local owner = Record.get(volume.resource.ref)
  for _, group in ipairs(owner and Record.parts(owner, 'group') or {}) do
    if group.volumes and (group.volumes[volume.name] or {}).id == volume.id then
      group.volumes[volume.name] = nil
      Record.save_part(owner, 'group', group)
      Queue.wake(owner)
    end
  end
end

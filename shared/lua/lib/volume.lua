-- Volumes. Each is a resource with an unreserved group on every node that has a copy of it. That group reserves the
-- volume's `size` of disk and keeps the node from leaving. The group with no `copy` field is the volume's home. Any
-- other copy is `filling`, `left` behind with a container that still mounts it, or `stale`, which has the volume's
-- lease holder remove it. A volume with no home has a restore source, stored as `seed`: the snapshot that it is to be
-- filled from. The group that mounts a volume lists it in `volumes`, by name, as {id, made, source}. A replica's
-- volumes belong to its service.

function Volume.get(project, id)
  return Record.get(Record.ref(project, 'volume', id))
end

-- The owner's volumes, oldest first.
function Volume.owned(owner)
  return Record.owned(owner, 'volume')
end

function Volume.copy_on(volume, node_id)
  for _, node_copy in ipairs(Record.parts(volume, 'group')) do
    if node_copy.node.id == node_id then return node_copy end
  end
end

function Volume.home(volume)
  for _, node_copy in ipairs(Record.parts(volume, 'group')) do
    if not node_copy.copy then return node_copy end
  end
end

function Volume.size(volume)
  return volume.policy and volume.policy.size or 0
end

-- A volume's policy, {size, retain, every, keep, live}, as its owner's spec has it.
function Volume.policy(owner, name)
  local admission = (owner.kind == 'replica' and Replica.service(owner) or owner).terms
  return admission and admission.volumes and admission.volumes[name] or {}
end

-- Whether a group, an allocation or a service's home has the volume in its `volumes`.
function Volume.is_listed(volume, part)
  return ((part.volumes or {})[volume.name] or {}).id == volume.id
end

-- The sandbox, replica or flow that has the volume in a group.
function Volume.holder(volume)
  local owner = not volume.kept and Record.get(volume.resource.ref)
  for _, holder in ipairs(owner and owner.kind == 'service' and Replica.all(owner) or { owner or nil }) do
    for _, group in ipairs(Record.parts(holder, 'group')) do
      if Volume.is_listed(volume, group) then return holder end
    end
  end
end

function Volume.note_usage(volume)
  local owner = Record.get(volume.resource.ref)
  if owner then Usage.note(owner) end
end

-- Stores a volume's copy on a node, and reserves this many MiB of that node's disk for the copy.
function Volume.reserve(volume, node_copy, mib)
  if mib ~= (node_copy.disk or 0) then
    local node = Node.get(node_copy.node.id)
    node.ledger.allocated.disk = (node.ledger.allocated.disk or 0) + mib - (node_copy.disk or 0)
    Record.save(node)
    if mib < (node_copy.disk or 0) then Node.offer_capacity(node) end
  end
  node_copy.disk = mib
  Record.save_part(volume, 'group', node_copy)
end

-- Records a copy of the volume on the node: its home, or the kind of copy that `copy` names.
function Volume.place(volume, node, copy)
  local node_copy = Volume.copy_on(volume, node.id)
    or { id = volume.id .. '@' .. node.id, node = node, reserved = false, shape = { millicores = 0, mib = 0 } }
  -- The volume's lease holder may be about to remove this copy, so it is interrupted.
  if node_copy.copy == 'stale' then Queue.interrupt(volume) end
  if not copy then volume.node = node.name end
  node_copy.copy = copy
  Volume.reserve(volume, node_copy, Volume.size(volume))
  call('HSET', key('groups', node.id), node_copy.id, volume.ref)
  if copy == 'stale' then Queue.wake(volume) end
  Record.save(volume)
  Volume.note_usage(volume)
end

function Volume.set_policy(volume, policy)
  if policy.every ~= (volume.policy or {}).every then volume.backup_at = policy.every and now + policy.every end
  volume.policy = policy
  for _, node_copy in ipairs(Record.parts(volume, 'group')) do
    Volume.reserve(volume, node_copy, Volume.size(volume))
  end
  Timer.arm(volume)
end

-- Called after the owner's admission fields have changed. A volume that they no longer name keeps the policy that it
-- had.
function Volume.apply_policies(owner)
  for _, volume in ipairs(owner.terms.volumes and Volume.owned(owner) or {}) do
    local policy = volume.desired ~= 'deleted' and not volume.kept and owner.terms.volumes[volume.name]
    if policy then Volume.set_policy(volume, policy) end
  end
  Usage.note(owner)
end

-- A refusal's code, message and path, if these admission fields would grow volumes past what their nodes have free.
-- `names` has the name that each volume would go by.
function Volume.disk_refusal(names, admission)
  local more = {}
  for volume, name in pairs(names) do
    local growth = ((admission.volumes[name] or {}).size or 0) - Volume.size(volume)
    local home = growth > 0 and Volume.home(volume)
    if home then
      local id = home.node.id
      local free = math.max(Node.free(Node.get(id)).disk, 0)
      more[id] = (more[id] or 0) + growth
      if more[id] > free then
        return 'disk_full', 'node ' .. home.node.name .. ' has ' .. free .. 'Mi left to reserve, and `' .. name
          .. '` would grow by ' .. growth .. 'Mi', 'volumes'
      end
    end
  end
end

function Volume.growth_refusal(owner, admission)
  local names = {}
  for _, volume in ipairs(owner and admission.volumes and Volume.owned(owner) or {}) do
    names[volume] = not volume.kept and volume.name or nil
  end
  return Volume.disk_refusal(names, admission)
end

-- The new volume is on no node yet.
function Volume.create(owner, name)
  local volume = Record.create(owner.project, 'volume', Record.new_id('vol', owner.ref), {
    name = name, resource = owner.resource or Record.pointer(owner), index = owner.index,
    hidden = owner.hidden, generation = 1, desired = 'running',
  })
  Volume.set_policy(volume, Volume.policy(owner, name))
  return volume
end

-- Sets the volume's state by what `holder` mounts.
function Volume.review(volume, holder)
  if not volume or volume.desired == 'deleted' or volume.state == 'lost' then return end
  local state = volume.kept or volume.seed and 'archived'
  for _, allocation in ipairs(not state and holder and Record.parts(holder, 'allocation') or {}) do
    if Volume.is_listed(volume, allocation) then state = 'attached' end
  end
  Record.set_state(volume, state or 'detached')
end

function Volume.review_all(holder, listings)
  for _, listed in pairs(listings or {}) do Volume.review(Volume.get(holder.project, listed.id), holder) end
end

-- Gives a new allocation the group's volumes of these names, and creates those that the group lacks. With
-- `is_replacement`, a volume that stands in for a lost volume begins as the lost volume's newest snapshot.
function Volume.mount(owner, group, allocation, names, is_replacement)
  for _, name in ipairs(names) do
    group.volumes, allocation.volumes = group.volumes or {}, allocation.volumes or {}
    if not group.volumes[name] then
      local snapshot = is_replacement and PendingVolumes.snapshot_of_lost(owner, name)
      local volume = Volume.create(owner, name)
      if snapshot then Snapshot.set_restore_source(volume, snapshot) end
      Volume.place(volume, group.node, snapshot and 'filling' or nil)
      group.volumes[name] = { id = volume.id, made = false, source = snapshot and { snapshot = snapshot.id } or nil }
    end
    allocation.volumes[name] = { id = group.volumes[name].id, made = group.volumes[name].made }
  end
end

-- The allocation's volumes exist on the node, and from now on may hold a user's files.
function Volume.mark_made(owner, allocation)
  local group = Record.part(owner, 'group', allocation.group)
  for name in pairs(allocation.volumes or {}) do
    local listed = (group.volumes or {})[name]
    if listed and not listed.source then
      local volume = Volume.get(owner.project, listed.id)
      listed.made, volume.made = true, true
      Record.save(volume)
    end
  end
  Record.save_part(owner, 'group', group)
end

-- Returns true if the volume outlives the group.
local function leave(owner, group, name, listed)
  local volume = Volume.get(owner.project, listed.id)
  if not volume then return false end
  local copy = (Volume.copy_on(volume, group.node.id) or {}).copy
  if copy == 'left' or copy == 'filling' and listed.source then Volume.place(volume, group.node, 'stale') end
  if volume.hidden or not (listed.made or volume.made or (owner.cargo or {})[name] == volume.id) then
    return Resource.order(volume, 'delete')
  end
  if volume.state ~= 'deleted' then Queue.wake(volume) end
  return true
end

-- Called when a group is being forgotten. A volume that may hold files is kept until its owner, or a user, deletes it.
function Volume.leave_behind(owner, group)
  local kept = {}
  for name, listed in pairs(group.left or {}) do leave(owner, group, name, listed) end
  for name, listed in pairs(group.volumes or {}) do kept[name] = leave(owner, group, name, listed) and listed or nil end
  if owner.kind == 'replica' then Replica.leave_home(owner, group, kept) end
end

function Volume.reveal(owner)
  for _, group in ipairs(Record.parts(owner, 'group')) do
    for _, listed in pairs(group.volumes or {}) do
      local volume = Volume.get(owner.project, listed.id)
      volume.resource = Record.pointer(owner)
      Record.reveal(volume)
    end
  end
end

-- Deletes the volumes of an owner that is gone. A volume with `retain` stays for that long.
function Volume.delete_all(owner)
  for _, volume in ipairs(Volume.owned(owner)) do
    local retain = volume.made and volume.desired ~= 'deleted' and (volume.policy or {}).retain
    if retain then
      volume.kept = 'retained'
      Timer.set_ttl(volume, retain)
      Timer.arm(volume)
      Volume.review(volume)
      Queue.wake(volume)
    else
      Resource.order(volume, 'delete')
    end
  end
end

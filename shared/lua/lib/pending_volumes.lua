-- How a sandbox's volumes reach a new group. A sandbox's pending volumes are those that are in none of its groups:
-- archived, recovered, attached or from a snapshot. Its `cargo` has their ids, by name. A group that `takes_over` from
-- another gets that group's volumes too. Each volume is listed with a `source` until it has been filled. In the write
-- that ends the filling, the old group is `given_up`: its containers never run again, and it lists the volumes that it
-- had as `left`.

function PendingVolumes.add(owner, volume)
  owner.cargo = owner.cargo or {}
  owner.cargo[volume.name] = volume.id
  Record.save(owner)
  Volume.review(volume)
end

function PendingVolumes.remove(owner, volume)
  if not owner.cargo or owner.cargo[volume.name] ~= volume.id then return end
  owner.cargo[volume.name] = nil
  owner.cargo = next(owner.cargo) and owner.cargo or nil
  Record.save(owner)
end

-- The volumes that a new group is to have, by name.
function PendingVolumes.of(owner, predecessor)
  local volumes = {}
  for name, id in pairs(owner.cargo or {}) do volumes[name] = Volume.get(owner.project, id) end
  for name, listed in pairs(predecessor and predecessor.volumes or {}) do
    volumes[name] = listed.made and Volume.get(owner.project, listed.id) or volumes[name]
  end
  return volumes
end

function PendingVolumes.assign(owner, group, volumes)
  for name, volume in pairs(volumes) do
    local home, snapshot = Volume.home(volume), Record.get(volume.seed)
    local source = home and home.node.id ~= group.node.id and { node = home.node }
      or snapshot and { snapshot = snapshot.id }
    if source then Volume.place(volume, group.node, 'filling') else PendingVolumes.remove(owner, volume) end
    group.volumes = group.volumes or {}
    group.volumes[name] = { id = volume.id, made = not source, source = source or nil }
  end
end

function PendingVolumes.give_up(owner, group)
  group.given_up, group.left, group.volumes = true, group.left or group.volumes, nil
  Record.save_part(owner, 'group', group)
end

-- The group's copies are whole, and from now on are the volumes themselves.
function PendingVolumes.arrive(owner, group)
  local predecessor = group.takes_over and Record.part(owner, 'group', group.takes_over)
  for _, listed in pairs(group.volumes or {}) do
    local volume = Volume.get(owner.project, listed.id)
    if listed.source then
      local home = Volume.home(volume)
      if home then Volume.place(volume, home.node, predecessor and 'left' or 'stale') end
      Event.note(volume, home and 'moved' or 'restored')
      Snapshot.set_restore_source(volume, nil)
      Volume.place(volume, group.node)
      PendingVolumes.remove(owner, volume)
      volume.made, listed.made, listed.source = true, true, nil
    end
    Volume.review(volume, owner)
  end
  group.takes_over = nil
  Record.save_part(owner, 'group', group)
  if predecessor then PendingVolumes.give_up(owner, predecessor) end
end

-- The volume that the owner last had by this name.
function PendingVolumes.current(owner, name)
  local found
  for _, volume in ipairs(Volume.owned(owner)) do
    if volume.name == name and not volume.kept and volume.desired ~= 'deleted' then found = volume end
  end
  return found
end

-- The newest snapshot of the owner's volume of this name, if that volume is lost or is on a node that is gone.
function PendingVolumes.snapshot_of_lost(owner, name)
  local found
  for _, volume in ipairs(Volume.owned(owner)) do
    local home = volume.name == name and volume.desired ~= 'deleted' and Volume.home(volume)
    local is_lost = home and Node.is_gone(Node.get(home.node.id)) or volume.name == name and volume.state == 'lost'
    found = is_lost and Snapshot.newest(volume) or found
  end
  return found
end

-- Whether a sandbox's volumes are being copied away, so that a file that was written now might not be in the copy.
function PendingVolumes.is_leaving(sandbox)
  local is_copied = false
  for _, group in ipairs(Record.parts(sandbox, 'group')) do
    is_copied = is_copied or group.takes_over and Record.part(sandbox, 'group', group.takes_over)
  end
  return not Timer.is_running(sandbox) and (sandbox.archive or is_copied)
end

-- The key that lists the uploads being written into a sandbox, by when each must next be heard from. A migration or an
-- archive waits for them.
function PendingVolumes.uploads(ref)
  return key('uploads', ref)
end

function PendingVolumes.has_uploads(ref)
  return call('ZCOUNT', PendingVolumes.uploads(ref), now, '+inf') > 0
end

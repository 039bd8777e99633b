-- Requests on volumes, which are only ever deleted.

Kinds.volume = {}

function Volume.is_in_use(volume)
  local owner = Record.get(volume.resource.ref)
  if volume.state == 'attached' then return true end
  if not owner or owner.desired == 'deleted' or volume.kept or not (owner.terms.volumes or {})[volume.name] then
    return false
  end
  -- A sandbox that is archived, or has migrated while asleep, has no container and yet needs the volume.
  return (owner.cargo or {})[volume.name] == volume.id
    or owner.kind == 'sandbox' and not owner.parked and Volume.holder(volume) ~= nil
end

function Volume.use_refusal(volume, path)
  if not Volume.is_in_use(volume) then return end
  local owner = volume.resource.kind .. ' `' .. volume.resource.name .. '`'
  return 'volume_in_use', owner .. ' mounts it; take it out of `volumes` first', path
end

function Kinds.volume.validate(_, checked)
  return Volume.use_refusal(checked.record)
end

local function unlist(owner, part, volume)
  for _, holder in ipairs(Record.parts(owner, part)) do
    if Volume.is_listed(volume, holder) then
      holder.volumes[volume.name] = nil
      Record.save_part(owner, part, holder)
      if part == 'home' and not next(holder.volumes) then Record.erase_part(owner, part, holder.id) end
      if owner.state ~= 'deleted' then Queue.wake(owner) end
    end
  end
end

-- Takes the volume away from its owner.
function Volume.disown(volume)
  local owner = Record.get(volume.resource.ref)
  Snapshot.call_off_archive(volume)
  if not owner then return end
  Usage.note(owner)
  PendingVolumes.remove(owner, volume)
  if owner.kind ~= 'service' then return unlist(owner, 'group', volume) end
  unlist(owner, 'home', volume)
  for _, replica in ipairs(Replica.all(owner)) do unlist(replica, 'group', volume) end
end

function Kinds.volume.after(volume)
  Volume.disown(volume)
  Timer.arm(volume)
  Snapshot.set_restore_source(volume, nil)
  for _, snapshot in ipairs(Record.owned(volume, 'snapshot')) do
    if snapshot.purpose ~= 'manual' then Snapshot.discard(snapshot) end
  end
end

Kinds.volume.observed = Volume.note_usage

function Kinds.volume.settled(volume)
  local home = volume.is_away and Volume.home(volume)
  if not home or Node.is_gone(Node.get(home.node.id)) then return end
  volume.is_away = nil
  Event.note(volume, 'returned', nil, 'node ' .. home.node.name .. ' is back, with the files that `recover` left')
end

-- What a sandbox's volumes begin as: when it is created with `from_snapshot` or `attach`, and when it is recovered.
-- An origin is {field, target, volume}, where `volume` is a name in the sandbox's spec and may be left out.

local function find(project, origin)
  local is_snapshot = origin.field == 'from_snapshot'
  local kind = is_snapshot and 'snapshot' or 'volume'
  local found = Record.find(project, kind, origin.target)
  if not found or found.desired == 'deleted' then
    return nil, kind .. '_missing', Record.absence(kind, origin.target)
  elseif is_snapshot and found.state ~= 'ready' then
    return nil, 'snapshot_missing', 'snapshot `' .. origin.target .. '` is ' .. found.state
  end
  local home = not is_snapshot and Volume.home(found)
  if not is_snapshot and not found.seed and (not home or not found.made or Node.is_gone(Node.get(home.node.id))) then
    return nil, 'volume_missing', 'volume `' .. origin.target .. '` is on no node that can be reached'
  end
  if not is_snapshot then return found, Volume.use_refusal(found) end
  return found
end

local function name_for(origin, found, volumes)
  local name, only = origin.volume or found.kind == 'snapshot' and found.resource.name or found.name, next(volumes)
  if volumes[name] then return name end
  return not origin.volume and only and not next(volumes, only) and only, name
end

-- The snapshot or volume that each origin means, by volume name; or nil, and a refusal's code, message and path.
function Origin.resolve(project, origins, admission)
  local chosen, attached = {}, {}
  for _, origin in ipairs(origins or {}) do
    local path = origin.field .. (origin.volume and '.' .. origin.volume or '')
    local found, code, message = find(project, origin)
    if code then return nil, code, message, path end
    local name, wanted = name_for(origin, found, admission.volumes or {})
    if not name then return nil, 'volume_missing', 'the sandbox has no `' .. wanted .. '` in its `volumes`', path end
    if chosen[name] or attached[found] then return nil, 'volume_in_use', 'is given twice', path end
    chosen[name], attached[found] = found, found.kind == 'volume' and name or nil
  end
  local code, message, path = Volume.disk_refusal(attached, admission)
  if code then return nil, code, message, path end
  return chosen
end

local function from_snapshot(owner, name, snapshot)
  local volume = Volume.create(owner, name)
  Snapshot.set_restore_source(volume, snapshot)
  PendingVolumes.add(owner, volume)
  return volume
end

local function attach(owner, name, volume)
  Volume.disown(volume)
  Record.set_owner(volume, Record.pointer(owner))
  volume.name, volume.kept, volume.expires_at, volume.index, volume.is_away = name, nil, nil, nil, nil
  volume.policy = nil
  Volume.set_policy(volume, Volume.policy(owner, name))
  Queue.interrupt(volume)
  PendingVolumes.add(owner, volume)
end

function Origin.apply(owner, chosen)
  for name, found in pairs(chosen) do
    if found.kind == 'snapshot' then from_snapshot(owner, name, found) else attach(owner, name, found) end
  end
end

local function needs_recovery(sandbox)
  local is_cut_off = sandbox.state == 'lost' or sandbox.state == 'failed' and sandbox.cargo ~= nil
  for _, group in ipairs(Record.parts(sandbox, 'group')) do
    is_cut_off = is_cut_off or not group.given_up and not group.takes_over and Node.is_gone(Node.get(group.node.id))
  end
  return is_cut_off
end

-- The snapshot that each volume is to be restored from, by volume name; or nil, and a refusal. `admission` is {origins,
-- empty}.
function Origin.plan_recovery(sandbox, admission)
  if not needs_recovery(sandbox) then
    return nil, 'not_lost', 'sandbox `' .. sandbox.name .. '` is ' .. sandbox.state .. ', and its node is not lost'
  end
  local chosen, code, message, path = Origin.resolve(sandbox.project, admission.origins, sandbox.terms)
  if not chosen or admission.empty then return chosen, code, message, path end
  local advice = '; give `empty: true` to start it without its files'
  for name in pairs(sandbox.terms.volumes or {}) do
    local volume = PendingVolumes.current(sandbox, name)
    chosen[name] = chosen[name] or volume and (Record.get(volume.seed) or Snapshot.newest(volume))
    if not chosen[name] then return nil, 'snapshot_missing', 'volume `' .. name .. '` has no snapshot' .. advice end
  end
  if not next(chosen) then return nil, 'snapshot_missing', 'it has no volumes, and so no snapshot' .. advice end
  return chosen
end

-- If a volume has only just migrated to the node that is gone, the copy that it came from is what there is to keep.
local function fall_back(volume)
  local home = Volume.home(volume)
  for _, node_copy in ipairs(home and Node.is_gone(Node.get(home.node.id)) and Record.parts(volume, 'group') or {}) do
    if node_copy.copy == 'left' and not Node.is_gone(Node.get(node_copy.node.id)) then
      Volume.place(volume, home.node, 'stale')
      Volume.place(volume, node_copy.node)
      return true
    end
  end
end

-- The old volumes are kept, but their snapshots pass to the new volumes.
function Origin.recover(sandbox, chosen)
  local former, replaced = Volume.owned(sandbox), {}
  for name in pairs(chosen) do replaced[name] = PendingVolumes.current(sandbox, name) end
  for _, group in ipairs(Record.parts(sandbox, 'group')) do PendingVolumes.give_up(sandbox, group) end
  sandbox.cargo = nil
  for name, snapshot in pairs(chosen) do
    local volume = from_snapshot(sandbox, name, snapshot)
    volume.made = true
    for _, own in ipairs(replaced[name] and Record.owned(replaced[name], 'snapshot') or {}) do
      if own.state == 'ready' then Record.set_owner(own, Record.pointer(volume)) else Snapshot.discard(own) end
    end
  end
  for _, volume in ipairs(former) do
    if volume.made and not volume.kept then
      volume.kept, volume.is_away, volume.backup_at = 'stranded', not fall_back(volume) or nil, nil
      Snapshot.call_off_archive(volume)
      Timer.arm(volume)
      Volume.review(volume)
    end
    -- An old volume that was never made, or that lived only in a snapshot which its replacement now has, is deleted.
    if not volume.made or volume.seed and volume == replaced[volume.name] then Resource.order(volume, 'delete') end
  end
end

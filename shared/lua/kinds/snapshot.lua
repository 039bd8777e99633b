-- Snapshots. Each belongs to a volume, and its `purpose` is `manual`, `backup` or `archive`. Only a manual snapshot
-- outlives its volume. `request.admission` is {volume, live}.

local MAX_MANUAL = 100
local AFTER_FAILED_BACKUP_MS = 10 * 60 * 1000
local AT_REST = { stopped = true, paused = true, failed = true }

Kinds.snapshot = {}

local function of_purpose(volume, purpose, state)
  local found = {}
  for _, snapshot in ipairs(Record.owned(volume, 'snapshot')) do
    local is_in_state = snapshot.state == (state or snapshot.state)
    if snapshot.purpose == purpose and is_in_state then table.insert(found, snapshot) end
  end
  return found
end

function Snapshot.newest(volume)
  local newest
  for _, snapshot in ipairs(Record.owned(volume, 'snapshot')) do
    if snapshot.state == 'ready' then newest = snapshot end
  end
  return newest
end

-- A snapshot that a volume has yet to be filled from is deleted only once the volume has been filled.
function Snapshot.discard(snapshot)
  if (snapshot.users or 0) == 0 then return Resource.order(snapshot, 'delete') end
  snapshot.doomed = true
  Record.save(snapshot)
end

-- Makes a snapshot the volume's restore source, `seed`. With no snapshot, lets go of the volume's current source.
function Snapshot.set_restore_source(volume, snapshot)
  local former = Record.get(volume.seed)
  volume.seed = snapshot and snapshot.ref
  Record.save(volume)
  for change, user in pairs({ [1] = snapshot, [-1] = former }) do
    user.users = (user.users or 0) + change
    Record.save(user)
  end
  if former and former.doomed then Snapshot.discard(former) end
end

-- An archive is retried without limit, since its sandbox is only asleep meanwhile.
function Snapshot.take(volume, purpose)
  local id = Record.new_id('snap', volume.ref)
  local request = {
    project = volume.project, kind = 'snapshot', verb = 'post', id = id, target = id:gsub('_', '-'), spec = '{}',
    labels = {}, state = 'pending', purpose = purpose, job_id = Record.new_id('job', id),
    admission = { volume = volume.id, live = purpose == 'backup' and volume.policy.live or nil },
    max_attempts = purpose ~= 'archive' and Job.DEFAULT_ATTEMPTS or nil,
  }
  local snapshot = Resource.apply(request, { change = 'created' })
  snapshot.history = purpose == 'archive' and Record.replication_id() or nil
  return snapshot
end

-- Called when the volume's files may be about to change. A doubtful snapshot is kept, since lost writes may have made
-- it the files' only copy.
function Snapshot.call_off_archive(volume)
  local snapshot = Record.get(volume.archiving)
  volume.archiving = nil
  Record.save(volume)
  if not snapshot then return end
  -- Where Redis withholds its replication id, any archive may be the only copy.
  local is_spare = Record.replication_id() and not Record.is_doubtful(snapshot)
  if snapshot.state == 'failed' or is_spare then Snapshot.discard(snapshot) end
end

local function may_have_changed(volume)
  local saved_at, holder = volume.saved_at or 0, volume.state == 'attached' and Volume.holder(volume)
  return volume.updated_at >= saved_at
    or holder and (not AT_REST[holder.state] or math.max(holder.updated_at, holder.active_at or 0) >= saved_at)
end

-- Called when the volume's `backup_at` has come.
function Snapshot.back_up(volume)
  volume.backup_at = volume.policy.every and now + volume.policy.every
  Timer.arm(volume)
  if volume.made and Volume.home(volume) and not of_purpose(volume, 'backup', 'pending')[1] and may_have_changed(volume)
  then
    Snapshot.take(volume, 'backup')
  end
end

-- While a snapshot holds a sandbox or a replica still, that resource is not leased, so nothing thaws its containers. A
-- request on the resource comes first, and has the snapshot begin again. When the hold ends the resource is woken, and
-- its own lease holder thaws it.
function Snapshot.hold(snapshot, holder)
  if holder.lease or holder.held_by or Job.unfinished(holder) then return false end
  holder.held_by, snapshot.lease.holds = snapshot.ref, holder.ref
  Record.save(holder)
  return true
end

function Snapshot.let_go(snapshot)
  local holder = snapshot.lease and Record.get(snapshot.lease.holds)
  if not holder or holder.state == 'deleted' then return end
  if holder.held_by == snapshot.ref then holder.held_by = nil end
  Record.save(holder)
  Queue.wake(holder)
end

-- Whether a resource that is due has to wait, because a snapshot holds it still.
function Snapshot.keeps_waiting(record)
  local snapshot = Record.get(record.held_by)
  if snapshot and not Job.unfinished(record) then return true end
  record.held_by = nil
  if snapshot then Queue.interrupt(snapshot) end
end

function Kinds.snapshot.validate(request, checked)
  if checked.record then
    if (checked.record.users or 0) == 0 then return end
    return 'snapshot_in_use', 'a volume is archived in it, or has yet to be restored from it'
  end
  local id = request.admission.volume
  local volume = Record.find(request.project, 'volume', id)
  if not volume or volume.desired == 'deleted' then
    return 'not_found', Record.absence('volume', id)
  elseif volume.seed then
    return 'volume_unavailable', 'it is on no node, and is the same as snapshot ' .. Record.get(volume.seed).id
  elseif volume.resource.kind == 'flow' then
    return 'volume_unavailable', 'a flow\'s volumes have no snapshots'
  elseif not volume.made or not Volume.home(volume) then
    return 'volume_unavailable', 'it is on no node'
  elseif #of_purpose(volume, 'manual') >= MAX_MANUAL then
    return 'limit_reached', 'a volume may have ' .. MAX_MANUAL .. ' snapshots beside its backups'
  end
end

function Kinds.snapshot.after(snapshot, request)
  if not request.spec then return end
  local volume, labels = Volume.get(snapshot.project, request.admission.volume), {}
  for _, given in ipairs({ (Record.get(volume.resource.ref) or {}).labels or {}, request.labels }) do
    for name, value in pairs(given) do labels[name] = value end
  end
  Record.set_labels(snapshot, labels)
  Record.set_owner(snapshot, Record.pointer(volume))
  snapshot.purpose = request.purpose or 'manual'
  snapshot.live = request.admission.live
  snapshot.taken_of = volume.resource
end

local function keep_newest(snapshots, count)
  for i = 1, #snapshots - count do Snapshot.discard(snapshots[i]) end
end

function Kinds.snapshot.observed(snapshot)
  local volume, purpose = Record.get(snapshot.resource.ref), snapshot.purpose
  if not volume or volume.desired == 'deleted' then return end
  if purpose == 'backup' and snapshot.state == 'ready' then
    volume.saved_at = snapshot.begun_at
    Record.save(volume)
  elseif purpose == 'backup' and snapshot.state == 'failed' and volume.backup_at then
    volume.backup_at = math.min(volume.backup_at, now + AFTER_FAILED_BACKUP_MS)
    Timer.arm(volume)
  end
  if purpose ~= 'manual' and snapshot.desired ~= 'deleted' then
    keep_newest(of_purpose(volume, purpose, 'ready'), purpose == 'backup' and (volume.policy.keep or math.huge) or 1)
    keep_newest(of_purpose(volume, purpose, 'failed'), snapshot.state == 'failed' and 1 or 0)
  end
  if volume.archiving == snapshot.ref then Queue.wake(Volume.holder(volume) or volume) end
end

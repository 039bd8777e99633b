-- The queue holds resources by due time. A resource is in `due` or in `leases`, never in both.

local MAX_LOST_LEASES = 5
local RECLAIM_BATCH = 32
local FIRST_BACKOFF_MS, LONGEST_BACKOFF_MS = 1000, 30000

local hint_wanted, interrupted = false, {}

-- Tasks and deliveries have lanes of their own, so that resources, tasks and deliveries cannot crowd each other out.
local LANES = { task = 'due:tasks', delivery = 'due:deliveries' }

function Queue.lane(kind)
  return key(LANES[kind] or 'due')
end

function Queue.readings()
  local oldest = tonumber(call('ZRANGEBYSCORE', Queue.lane(), '-inf', now, 'WITHSCORES', 'LIMIT', 0, 1)[2])
  return {
    depth = call('ZCOUNT', Queue.lane(), '-inf', now),
    leased = call('ZCARD', key('leases')),
    oldest_wait_seconds = (now - (oldest or now)) / 1000,
  }
end

-- Has sidecars look at the queue.
function Queue.hint()
  hint_wanted = true
end

function Queue.schedule(record, at)
  call('ZADD', Queue.lane(record.kind), 'LT', at, record.ref)
  hint_wanted = hint_wanted or at <= now
end

-- Has the resource looked at now, or as soon as its holder is done.
function Queue.wake(record)
  if record.lease then
    record.lease.again = true
    Record.save(record)
  else
    Queue.schedule(record, now)
  end
end

-- Has the resource looked at by `at`, or as soon after as its holder is done. An earlier due time stands.
function Queue.wake_at(record, at)
  if record.lease then
    record.lease.due = math.min(record.lease.due or at, at)
    Record.save(record)
  else
    Queue.schedule(record, at)
  end
end

-- Called when what is wanted of the resource has changed, so that its lease holder may write no more.
function Queue.interrupt(record)
  if record.lease then
    record.lease.interrupted = true
    interrupted[#interrupted + 1] = record.ref
  end
  record.waiting_for, record.failures, record.updated_at = nil, nil, now
  Record.save(record)
  WaitQueue.leave(record)
  Queue.wake(record)
end

-- The message is only a hint, so an ACL that bars the channel must not fail the script.
function Queue.announce()
  if hint_wanted or interrupted[1] then
    redis.pcall('PUBLISH', key('wake'), table.concat(interrupted, ' '))
  end
end

-- Ends the lease. The resource is next due `at`, if that is given.
function Queue.release(record, at)
  if record.lease.gates then Semaphore.hold(record, {}) end
  if record.lease.holds then Snapshot.let_go(record) end
  local due = record.lease.again and now or record.lease.due
  if due then at = math.min(at or due, due) end
  record.lease = nil
  Record.save(record)
  call('ZREM', key('leases'), record.ref)
  if at then Queue.schedule(record, at) end
end

-- The pause after this many failures in a row. This is `policy::backoff`, for the failures that scripts count.
function Queue.pause_after(failures, first_ms, longest_ms)
  return math.min(first_ms * 2 ^ (failures - 1), longest_ms)
end

-- Counts a failure and says when to try again. `jitter` is from 0 to 1.
function Queue.back_off(record, jitter)
  record.failures = (record.failures or 0) + 1
  local delay = Queue.pause_after(record.failures, FIRST_BACKOFF_MS, LONGEST_BACKOFF_MS)
  return now + math.floor(delay * (1 + jitter) / 2)
end

-- Nothing more is tried for this generation, except to tidy up after it.
function Queue.park(record, failure)
  record.parked, record.error, record.updated_at = true, failure, now
  Record.save(record)
  Resource.hook(record.kind, 'parked', record, failure)
  Route.touch(record)
end

local function reclaim(record)
  local job = Job.unfinished(record)
  local at = now
  if job then
    job.lost_leases = job.lost_leases + 1
    if job.lost_leases < MAX_LOST_LEASES or job.action == 'delete' then
      Job.requeue(job)
    else
      local message = 'the sidecar working on it went away ' .. job.lost_leases .. ' times'
      Queue.park(record, { phase = job.phase, code = 'lease_lost', message = message })
      Job.finish(job, 'failed', record.error)
    end
  elseif record.parked then
    at = Queue.back_off(record, 1)
  end
  Queue.release(record, at)
end

function Queue.free_expired_leases()
  local expired = call('ZRANGEBYSCORE', key('leases'), '-inf', now, 'LIMIT', 0, RECLAIM_BATCH)
  for _, ref in ipairs(expired) do
    local is_sound = in_isolation(ref, function()
      local record = Record.get(ref)
      if record and record.lease then reclaim(record) else call('ZREM', key('leases'), ref) end
    end)
    if not is_sound then call('ZADD', key('leases'), now + DAMAGED_RETRY_MS, ref) end
  end
  return #expired
end

-- A maintenance task is a resource too, and so runs on one sidecar at a time.
function Queue.task(name)
  local task = Record.get(Record.ref(SYSTEM, 'task', name))
  if not task then
    task = Record.create(SYSTEM, 'task', name, { name = name, generation = 1, desired = 'running' })
    Record.set_state(task, 'running')
  end
  return task
end

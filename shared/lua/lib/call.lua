-- Calls into a container: exec, logs, stats and files. The edge is a call's `client` and a sidecar its `server`. Each
-- side writes to a stream of its own, which the other trims as it reads. All of a call's keys expire together unless
-- the client keeps renewing them, so their expiry is how the server learns that the client has left.

local Call = { LEASE_MS = 10000 }
local CALLS = prefix .. 'v2:calls'

-- `part` is a side, for its stream; or a side and `:window`, for the list that it waits on while its window is full.
function Call.key(id, part)
  return prefix .. 'call:' .. id .. (part and ':' .. part or '')
end

local function keys_of(id)
  local key = Call.key(id)
  return { key, key .. ':client', key .. ':client:window', key .. ':server', key .. ':server:window' }
end

-- An open call counts against the installation's budget, and against its tenant's.
local function budgets(tenant)
  return { CALLS .. ':open', CALLS .. ':open:' .. tenant }
end

function Call.renew(id, tenant)
  for _, key in ipairs(keys_of(id)) do call('PEXPIRE', key, Call.LEASE_MS) end
  for _, open in ipairs(budgets(tenant)) do
    call('ZADD', open, now + Call.LEASE_MS, id)
    call('PEXPIRE', open, Call.LEASE_MS)
  end
end

function Call.erase(id, tenant)
  call('DEL', unpack(keys_of(id)))
  for _, open in ipairs(budgets(tenant)) do call('ZREM', open, id) end
end

-- Wakes whoever blocks on this list.
function Call.notify(notifier)
  call('DEL', notifier)
  call('RPUSH', notifier, 1)
  call('PEXPIRE', notifier, Call.LEASE_MS)
end

-- `push` is RPUSH for the end of the queue, or LPUSH for its head.
function Call.enqueue(id, push)
  call(push, CALLS, id)
  call('PEXPIRE', CALLS, Call.LEASE_MS)
  Call.notify(CALLS .. ':notifier')
end

-- Queues a call whose hash has just been written.
function Call.open(id, tenant)
  for _, open in ipairs(budgets(tenant)) do call('ZREMRANGEBYSCORE', open, '-inf', now) end
  call('HSET', Call.key(id), 'served_until', now + Call.LEASE_MS)
  Call.renew(id, tenant)
  Call.enqueue(id, 'RPUSH')
end

-- A record does not go idle while it has a call whose server has been heard from within the lease.
function Call.keep_awake(id, ref)
  call('ZADD', CALLS .. ':of:' .. ref, now + Call.LEASE_MS, id)
  call('PEXPIRE', CALLS .. ':of:' .. ref, Call.LEASE_MS)
end

function Call.let_idle(id, ref)
  local record = prefix .. 'v2:record:' .. ref
  if call('ZREM', CALLS .. ':of:' .. ref, id) == 1 and call('EXISTS', record) == 1 then
    call('HSET', record, 'active_at', now)
  end
end

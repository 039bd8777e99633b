-- Calls into a container: exec, logs, stats and files. The edge is a call's `client` and a sidecar its `server`. Each
-- side writes to a stream of its own, which the other trims as it reads. All of a call's keys expire together unless
-- the client keeps renewing them, so their expiry is how the server learns that the client has left.

local Call = { LEASE_MS = 10000 }
local CALLS = prefix .. 'v2:calls'

-- `part` is a side, for its stream; or a side and `:window`, for the list that it waits on while its window is full;
-- or `unopened`, for the stream that ends the client's first read if the call could not be opened.
function Call.key(id, part)
  return prefix .. 'call:' .. id .. (part and ':' .. part or '')
end

local function keys_of(id)
  local key = Call.key(id)
  return { key, key .. ':client', key .. ':client:window', key .. ':server', key .. ':server:window' }
end

-- A call has shares of the installation's budget, and of its tenant's: one in the sets `open`, and for a wide window
-- more in the sets `wide`.
local function budgets(kind, tenant)
  return { CALLS .. ':' .. kind, CALLS .. ':' .. kind .. ':' .. tenant }
end

local function hold_shares(sets, id, count)
  for _, set in ipairs(sets) do
    for share = 1, count do call('ZADD', set, now + Call.LEASE_MS, id .. '.' .. share) end
    call('PEXPIRE', set, Call.LEASE_MS)
  end
end

local function free_shares(sets, id, count)
  for _, set in ipairs(sets) do
    for share = 1, count do call('ZREM', set, id .. '.' .. share) end
  end
end

-- `wide` is how many shares the call's wide window has, if it has one.
function Call.renew(id, tenant, wide)
  for _, key in ipairs(keys_of(id)) do call('PEXPIRE', key, Call.LEASE_MS) end
  hold_shares(budgets('open', tenant), id, 1)
  if wide then hold_shares(budgets('wide', tenant), id, wide) end
end

function Call.erase(id, tenant, wide)
  call('DEL', unpack(keys_of(id)))
  free_shares(budgets('open', tenant), id, 1)
  if wide then free_shares(budgets('wide', tenant), id, wide) end
end

-- Gives a call `count` more shares, if both budgets have them free and wide windows stay within `fraction` of each.
function Call.widen(id, tenant, count, fraction)
  local limits = call('HMGET', Call.key(id), 'limit', 'tenant_limit')
  local open, wide = budgets('open', tenant), budgets('wide', tenant)
  for i, limit in ipairs(limits) do
    call('ZREMRANGEBYSCORE', wide[i], '-inf', now)
    local wanted = call('ZCARD', wide[i]) + count
    if not limit or wanted > limit * fraction or wanted + call('ZCARD', open[i]) > tonumber(limit) then return end
  end
  hold_shares(wide, id, count)
  call('HSET', Call.key(id), 'wide', count)
  return count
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
  for _, open in ipairs(budgets('open', tenant)) do call('ZREMRANGEBYSCORE', open, '-inf', now) end
  call('DEL', Call.key(id, 'unopened'))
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

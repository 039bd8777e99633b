-- Calls into a container: exec, logs, stats and files. The edge is a call's `client` and a sidecar its `server`. Each
-- side writes to a stream of its own, which the other trims as it reads. All of a call's keys expire together unless
-- the client keeps renewing them, so their expiry is how the server learns that the client has left.

Call.LEASE_MS = 10000

local SIDES = { 'client', 'server' }

function Call.key(id, ...)
  return key('call', id, ...)
end

local function keys_of(id)
  local keys = { Call.key(id) }
  for _, side in ipairs(SIDES) do
    keys[#keys + 1] = Call.key(id, side)
    keys[#keys + 1] = Call.key(id, side, 'room')
  end
  return keys
end

local function budgets(project)
  return { key('calls', 'open'), key('calls', 'open', project) }
end

-- How many calls are open in the installation, and in the project.
function Call.count(project)
  local counts = {}
  for i, open in ipairs(budgets(project)) do
    call('ZREMRANGEBYSCORE', open, '-inf', now)
    counts[i] = call('ZCARD', open)
  end
  return unpack(counts)
end

function Call.renew(id, project)
  for _, name in ipairs(keys_of(id)) do call('PEXPIRE', name, Call.LEASE_MS) end
  for _, open in ipairs(budgets(project)) do
    call('ZADD', open, now + Call.LEASE_MS, id)
    call('PEXPIRE', open, Call.LEASE_MS)
  end
end

function Call.erase(id, project)
  call('DEL', unpack(keys_of(id)))
  for _, open in ipairs(budgets(project)) do call('ZREM', open, id) end
end

-- Wakes whoever blocks on this list.
function Call.notify(notifier)
  call('DEL', notifier)
  call('RPUSH', notifier, 1)
  call('PEXPIRE', notifier, Call.LEASE_MS)
end

-- An exec keeps its sandbox from idling. `execs` scores each exec by when its server must next be heard from; after
-- that time, another sidecar kills the exec. `user` is whom the exec runs as, or '' for the container's own user.
function Call.begin_exec(record, id, user)
  record.execs = record.execs or {}
  record.execs[id] = { user = user ~= '' and user or nil }
  Record.save(record)
  call('ZADD', key('execs'), now + Call.LEASE_MS, id .. ' ' .. record.ref)
end

function Call.note_process(ref, id, process)
  local record = Record.get(ref)
  if not (record and record.execs and record.execs[id]) then return end
  record.execs[id].process = process
  Record.save(record)
end

function Call.end_exec(ref, id)
  local record = call('ZREM', key('execs'), id .. ' ' .. ref) == 1 and Record.get(ref)
  if not record then return end
  record.execs[id] = nil
  Record.save(record)
  Timer.touch(record.kind == 'replica' and Replica.service(record) or record)
end

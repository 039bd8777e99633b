-- A semaphore admits a limited number of lease holders, across all sidecars. It bounds the work on one node, and lets
-- one holder pull an image while the others wait.

local function is_in(semaphores, name)
  for _, semaphore in ipairs(semaphores) do
    if semaphore.name == name then return true end
  end
  return false
end

-- Has the lease hold exactly the semaphores in `wanted`, a list of {name, limit}. If a semaphore is full, the lease
-- holds none and the full semaphore is returned.
function Semaphore.hold(record, wanted)
  local held, full = record.lease.gates or {}, nil
  for _, semaphore in ipairs(wanted) do
    local is_new = not is_in(held, semaphore.name)
    if not full and is_new and call('SCARD', key('gate', semaphore.name)) >= semaphore.limit then
      full = semaphore
    end
  end
  if full then wanted = {} end
  for _, semaphore in ipairs(wanted) do
    call('SADD', key('gate', semaphore.name), record.ref)
  end
  if record.line and is_in(wanted, record.line.name) then WaitQueue.leave(record) end
  for _, semaphore in ipairs(held) do
    if not is_in(wanted, semaphore.name) then
      call('SREM', key('gate', semaphore.name), record.ref)
      WaitQueue.wake_first(semaphore.name)
    end
  end
  record.lease.gates = unless_empty(wanted)
  Record.save(record)
  return full
end

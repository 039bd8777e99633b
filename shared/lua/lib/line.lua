-- Resources that wait for the same thing stand in a line, oldest first. Only the first is woken,
-- and whoever leaves a line wakes the next. So a wake-up is never lost, and costs the same however
-- long the line is.

function Line.first(name)
  return Record.first_in(key('line', name))
end

function Line.wake_first(name)
  local first = Line.first(name)
  if first then Queue.wake(first) end
  return first ~= nil
end

-- What the fleets have said of the line that it stands in.
function Line.outlook(record)
  return record.line and call('HGET', key('outlook'), record.line.name) or nil
end

function Line.leave(record)
  local line = record.line
  if not line then return end
  record.line = nil
  Record.save(record)
  call('ZREM', key('line', line.name), record.ref)
  if not Line.wake_first(line.name) and line.listed_in then
    call('HDEL', key(line.listed_in), line.name)
    call('HDEL', key('outlook'), line.name)
  end
end

-- `line` is {name, phase, listed_in}. `listed_in` names a hash that lists the line while it lasts.
function Line.join(record, line)
  if record.line and record.line.name ~= line.name then Line.leave(record) end
  call('ZADD', key('line', line.name), 'NX', call('HINCRBY', META, 'sequence', 1), record.ref)
  record.line = line
  Record.save(record)
end

-- A gate admits a limited number of lease holders, across all sidecars. It bounds the work on one
-- node, and lets one holder pull an image while the others wait.

local function is_in(gates, name)
  for _, gate in ipairs(gates) do
    if gate.name == name then return true end
  end
  return false
end

-- Holds exactly `wanted`, a list of {name, limit}. If one is full, holds none and returns that one.
function Gate.hold(record, wanted)
  local held, full = record.lease.gates or {}, nil
  for _, gate in ipairs(wanted) do
    if not full and not is_in(held, gate.name) and call('SCARD', key('gate', gate.name)) >= gate.limit then
      full = gate
    end
  end
  if full then wanted = {} end
  for _, gate in ipairs(wanted) do
    call('SADD', key('gate', gate.name), record.ref)
  end
  if record.line and is_in(wanted, record.line.name) then Line.leave(record) end
  for _, gate in ipairs(held) do
    if not is_in(wanted, gate.name) then
      call('SREM', key('gate', gate.name), record.ref)
      Line.wake_first(gate.name)
    end
  end
  record.lease.gates = unless_empty(wanted)
  Record.save(record)
  return full
end

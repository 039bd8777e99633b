-- Resources that wait for the same thing stand in a wait queue, oldest first. Only the first is woken, and whoever
-- leaves a queue wakes the next. So a wake-up is never lost, and costs the same however long the queue is.

function WaitQueue.first(name)
  return Record.first_in(key('line', name))
end

function WaitQueue.wake_first(name)
  local first = WaitQueue.first(name)
  if first then Queue.wake(first) end
  return first ~= nil
end

-- What the fleets have said of the wait queue that the record stands in.
function WaitQueue.outlook(record)
  return record.line and call('HGET', key('outlook'), record.line.name) or nil
end

function WaitQueue.leave(record)
  local queue = record.line
  if not queue then return end
  record.line = nil
  Record.save(record)
  call('ZREM', key('line', queue.name), record.ref)
  if not WaitQueue.wake_first(queue.name) and queue.listed_in then
    call('HDEL', key(queue.listed_in), queue.name)
    call('HDEL', key('outlook'), queue.name)
  end
end

-- `queue` is {name, phase, listed_in}, and the record stores it as `line`. `listed_in` names a hash that lists the
-- queue while it has waiters.
function WaitQueue.join(record, queue)
  if record.line and record.line.name ~= queue.name then WaitQueue.leave(record) end
  call('ZADD', key('line', queue.name), 'NX', call('HINCRBY', META, 'sequence', 1), record.ref)
  record.line = queue
  Record.save(record)
end

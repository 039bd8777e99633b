-- Checks all that a transaction was planned from, and only then makes its writes, so it cannot fail halfway.
-- In:  records [[ref, depth, version]], reads [[text, value]]: what the plan read, and what it took that to be
--      now, slack_ms: the time that the plan took it to be, and how far behind Redis's that may be
--      then_records [[ref, depth]], then_reads [text]: what to read once the writes are made
--      take {set, words, requirements, stand_in, otherwise}: the writes are for an offer that is to be taken from
--      `set`. They have `stand_in` and a number in place of each of its words. With no offer to take, the plan is the
--      one that `otherwise` {first_write, then_records} describes.
--      ARGV[6..]  the writes, each after the count of its words. A write is a Redis command, or one of OPERATIONS.
-- Out: the offer that was taken, if one was. On a conflict, or with no writes: `records` and `reads` as they are.

local function is_as_planned()
  if args.now > now or args.now < now - args.slack_ms then return false end
  for _, record in ipairs(args.records) do
    local version = redis.pcall('HGET', prefix .. 'v2:record:' .. record[1], 'version')
    if (type(version) == 'string' and version or '') ~= record[3] then return false end
  end
  for _, read in ipairs(args.reads) do
    if Read.as_text(Read.evaluate(cjson.decode(read[1]))) ~= read[2] then return false end
  end
  return true
end

if not ARGV[6] or not is_as_planned() then
  for _, record in ipairs(args.records) do Facts.record(record[1], record[2]) end
  for _, read in ipairs(args.reads) do Facts.read(read[1]) end
  return reply(nil, 'conflict')
end

local OPERATIONS = {
  wake = Queue.wake, interrupt = Queue.interrupt, release = Queue.release, hint = Queue.hint,
  publish = Queue.publish, join = WaitQueue.join, leave = WaitQueue.leave, wake_first = WaitQueue.wake_first,
  rescore = Capacity.rescore, offer = Capacity.offer, open_call = Call.open,
}

-- Wakes the refs that a read lists, and with `interrupts` has their holders stop.
function OPERATIONS.wake_all(read, interrupts)
  for _, ref in ipairs(Read.evaluate(cjson.decode(read))) do
    if interrupts then Queue.interrupt(ref, true) end
    Queue.wake(ref)
  end
end

function OPERATIONS.move_hash(from, to)
  local fields = call('HGETALL', prefix .. from)
  for i = 1, #fields, 2 do call('HSET', prefix .. to, fields[i], fields[i + 1]) end
  call('DEL', prefix .. from)
end

-- Deletes any `count` fields of a hash that has some.
function OPERATIONS.delete_fields(hash, count)
  call('HDEL', prefix .. hash, unpack(call('HRANDFIELD', prefix .. hash, count)))
end

-- Gives a record its place in the sequence, and lists it by that in each of the sorted sets.
function OPERATIONS.list(ref, ...)
  local place = Sequence.next()
  call('HSET', prefix .. 'v2:record:' .. ref, 'sequence', place)
  for _, index in ipairs({ ... }) do call('ZADD', prefix .. index, place, ref) end
end

-- Adds to a counter, which is not stored while it is zero.
function OPERATIONS.count(hash, field, change)
  if call('HINCRBY', prefix .. hash, field, change) == 0 then call('HDEL', prefix .. hash, field) end
end

-- Adds an amount to a counter until a time, and notes that in the hash `expiring`. Each time that is new to the hash
-- takes the amounts whose time has come off the counter again.
function OPERATIONS.count_until(hash, field, amount, expiring, time)
  OPERATIONS.count(hash, field, amount)
  if call('HINCRBY', prefix .. expiring, time, amount) ~= tonumber(amount) then return end
  local amounts = call('HGETALL', prefix .. expiring)
  for i = 1, #amounts, 2 do
    if tonumber(amounts[i]) <= now then
      OPERATIONS.count(hash, field, -amounts[i + 1])
      call('HDEL', prefix .. expiring, amounts[i])
    end
  end
end

-- Gives `count` events their ids and their actor. A stream's entry gets the `last` as a JSON object, and the `earlier`
-- ones. A list gets `batch`, which stands for them all, with its first id's time counted from the plan's. The rest are
-- the records whose `spec` is one of the events: each is a ref, the event's place among these, and its JSON.
function OPERATIONS.events(stream, cap, list, count, batch, last, earlier, ...)
  local receivers, time, before = { ... }, Sequence.event_ids(count)
  local function whole(place, json)
    local id = string.format('%d-%d', time, before + place)
    return '{"id":"' .. id .. '","actor":"' .. args.actor .. '",' .. json:sub(2), id
  end
  local event, id = whole(count, last)
  call('XADD', prefix .. stream, 'MAXLEN', '~', cap, id, 'event', event, 'earlier', earlier)
  call('RPUSH', prefix .. list, string.format('[%d,%d,"%s",', time - args.now, before + 1, args.actor) .. batch .. ']')
  for i = 1, #receivers, 3 do
    call('HSET', prefix .. 'v2:record:' .. receivers[i], 'spec', (whole(receivers[i + 1], receivers[i + 2])))
  end
end

local route_version

-- Notes that a ref's route has changed, and that each of the other refs has left that route. Versions follow the clock,
-- so a failover does not repeat them.
function OPERATIONS.route(ref, ...)
  route_version = math.max(now, (route_version or tonumber(call('HGET', META, 'route_version')) or 0) + 1)
  call('ZADD', prefix .. 'routes', route_version, ref)
  for _, withdrawn in ipairs({ ... }) do call('HSET', prefix .. 'v2:withdrawn', withdrawn, route_version) end
end

store_format()
local first, last, then_records = 6, #ARGV, args.then_records
local taken = args.take and Capacity.take(args.take)
if taken then
  last = args.take.otherwise.first_write + 5
  local stand_in = args.take.stand_in
  local function fill(text)
    if not text:find(stand_in, 1, true) then return text end
    return (text:gsub(stand_in .. '(%d%d)', function(number) return taken[tonumber(number)] end))
  end
  for i = first, last do ARGV[i] = fill(ARGV[i]) end -- luacheck: ignore 122
  for _, record in ipairs(then_records) do record[1] = fill(record[1]) end
elseif args.take then
  first, then_records = args.take.otherwise.first_write + 6, args.take.otherwise.then_records
end

while first <= last do
  local final, operation = first + ARGV[first], OPERATIONS[ARGV[first + 1]]
  if operation then operation(unpack(ARGV, first + 2, final)) else call(unpack(ARGV, first + 1, final)) end
  first = final + 1
end

Sequence.store()
Queue.conclude()
if route_version then
  call('HSET', META, 'route_version', route_version)
  Queue.publish('routes', '')
end

for _, record in ipairs(then_records) do Facts.record(record[1], record[2]) end
for _, text in ipairs(args.then_reads) do Facts.read(text) end
return reply(taken)

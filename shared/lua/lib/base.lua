-- Redis is given one program: the files of this folder, and then the scripts, which are the files of the folder above.
--   KEYS[1]  `<prefix>:meta`, which names the stored format. Every other key shares its hash tag.
--   ARGV[1]  one JSON object, `args`; lib/admit.lua has the two arguments that follow it
--   ARGV[4]  the name of the script to run
--   ARGV[5]  `full` if Redis has just refused the same call for lack of memory
-- The reply is {status, now, value (text), reads, records}; lib/facts.lua describes the last two.

local FORMAT = '2'

local call = redis.call
local prefix = KEYS[1]:sub(1, -#'meta' - 1)
local META = prefix .. 'v2:meta'

-- At `maxmemory` Redis refuses a script whose first write adds data, but lets a script go on once it has written.
-- Deletes and repairs must go through, so this dummy delete writes first, and Rust refuses what is new.
local IS_FULL = ARGV[5] == 'full'
if IS_FULL then call('DEL', prefix .. 'nothing') end

local args = cjson.decode(ARGV[1])
-- JSON's null is truthy in Lua.
for name, value in pairs(args) do
  if value == cjson.null then args[name] = nil end
end

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local found_reads, found_records = {}, {}

-- `status` is `ok`, or `conflict` if nothing was written because a check failed. A caller may have sent a blocking read
-- behind the script, for what the script was to begin. If it begins nothing, the stream `args.unblocks` ends that read.
local function reply(value, status)
  if status and args.unblocks then
    call('XADD', args.unblocks, '*', 'status', status)
    call('PEXPIRE', args.unblocks, 1000)
  end
  return { status or 'ok', now, value == nil and 'null' or cjson.encode(value), found_reads, found_records }
end

-- `retry_after` is in seconds.
local function refuse(code, message, retry_after)
  return reply({ code = code, message = message, retry_after = retry_after }, 'refused')
end

-- cjson writes an empty list as `{}`, so an empty one is left out.
local function unless_empty(list)
  return list[1] and list or nil
end

-- The lowest score in a sorted set; infinite if the set is empty.
local function first_score(set)
  return tonumber(call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]) or math.huge
end

-- The sequence orders records, waiters and events. It is read once a script, and `Sequence.store` writes it back.
local Sequence = {}
local sequence, event_time

function Sequence.next()
  if not sequence then
    local stored = call('HMGET', META, 'sequence', 'event_time')
    sequence, event_time = tonumber(stored[1]) or 0, tonumber(stored[2]) or 0
  end
  sequence = sequence + 1
  return sequence
end

-- An event's id is a time and a number. Ids rise across all streams, even if the clock steps back, so one cursor serves
-- several streams. This gives `count` of them, and returns their time and the number before the first.
function Sequence.event_ids(count)
  local before = Sequence.next() - 1
  sequence, event_time = before + count, math.max(event_time, now)
  return event_time, before
end

function Sequence.store()
  if sequence then call('HSET', META, 'sequence', sequence, 'event_time', event_time) end
end

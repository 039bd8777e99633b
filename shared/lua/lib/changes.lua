-- While a dump is under way, notes each write in a set, so that the dump can read again what has changed. An entry is a
-- key's name, alone or followed by a zero byte and one of the key's members. Streams are history, and are not noted.

local Changes = {}

function Changes.keys()
  return prefix .. 'v2:dump', prefix .. 'v2:dump:changes'
end

-- A dump leaves out the format, its own keys, and the calls into containers.
function Changes.is_dumped(name)
  return name ~= 'meta' and not name:find('^v2:dump') and not name:find('^call:') and not name:find('^v2:calls')
end

function Changes.finish()
  redis.call('DEL', Changes.keys())
  redis.call('SET', KEYS[1], FORMAT)
end

if is_dumping then
  local lock, changes = Changes.keys()
  -- For each write, the distance between the arguments that may be members; 0 if it may change any part of its key. An
  -- argument that is no member, such as a score, costs only a read.
  local STEPS = {
    HSET = 2, HSETNX = 2, HINCRBY = 2, HDEL = 1, SADD = 1, SREM = 1, ZADD = 1, ZREM = 1, PEXPIRE = 1, DEL = 0, SET = 0,
    INCR = 0, LPUSH = 0, RPUSH = 0, LPOP = 0, LTRIM = 0, ZPOPMIN = 0, ZREMRANGEBYSCORE = 0, ZINTERSTORE = 0,
  }

  local function note(key, step, words)
    local name = key:sub(#prefix + 1)
    if not Changes.is_dumped(name) then return end
    if step == 0 then return redis.call('SADD', changes, name) end
    for i = 1, #words, step do redis.call('SADD', changes, name .. '\0' .. words[i]) end
  end

  local function noting(command, key, ...)
    if STEPS[command] then note(key, STEPS[command], { ... }) end
    if command == 'DEL' then
      for _, other in ipairs({ ... }) do note(other, 0) end
    end
    return redis.call(command, key, ...)
  end

  -- The lock expires when the dump's process has died.
  if call('EXISTS', lock) == 1 then call = noting else Changes.finish() end
end

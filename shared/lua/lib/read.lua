-- Evaluates the reads that Rust asks for. A read is a list of words: a Redis command on one key, or one of `QUERIES`.
-- A word that is itself a list, {before, after}, has the read's subject put between its two parts.

local Read, QUERIES = {}, { LEASE = Queue.standing }

local function with_subject(word, subject)
  return type(word) == 'table' and word[1] .. subject .. word[2] or word
end

local function sum(words, subject)
  local total = 0
  for i = 3, #words do total = total + (tonumber(Read.evaluate(words[i], subject)) or 0) end
  return total
end

-- A test, {AT_MOST or AT_LEAST, bound, reads...}, answers nothing while the sum of its reads is within the bound. So it
-- stays valid while a busy counter moves.
function Read.evaluate(words, subject)
  local name = words[1]
  if name == 'AT_MOST' then return sum(words, subject) > words[2] and 'no' end
  if name == 'AT_LEAST' then return sum(words, subject) < words[2] and 'no' end
  if name == 'FOLLOW' then return Read.evaluate(words[5]) end
  if subject then words = { name, with_subject(words[2], subject), with_subject(words[3], subject) } end
  if QUERIES[name] then return QUERIES[name](unpack(words, 2)) end
  local value = call(name, prefix .. words[2], unpack(words, 3))
  -- A set's order is not kept from one call to the next.
  if name == 'SMEMBERS' then table.sort(value) end
  return value
end

-- Nothing, zero and an empty list are all written as no text, which is what Rust expects of a key that it has not seen.
function Read.as_text(value)
  if not value or value == 0 then return '' end
  if type(value) == 'table' then return value[1] and cjson.encode(value) or '' end
  return tostring(value)
end

-- How many members of a sorted set have a score that has come, or that has not.
function QUERIES.COUNT_DUE(set) return call('ZCOUNT', prefix .. set, '-inf', now) end
function QUERIES.COUNT_AHEAD(set, slack) return call('ZCOUNT', prefix .. set, now + 1 - (slack or 0), '+inf') end

function QUERIES.DUE(set, limit)
  return call('ZRANGEBYSCORE', prefix .. set, '-inf', now, 'LIMIT', 0, limit)
end

function QUERIES.IS_DUE(set, member)
  return (tonumber(call('ZSCORE', prefix .. set, member)) or math.huge) <= now and 1
end

function QUERIES.IS_AHEAD(set, member)
  return (tonumber(call('ZSCORE', prefix .. set, member)) or 0) > now and 1
end

function QUERIES.IS_MEMBER(set, member)
  return call('SMISMEMBER', prefix .. set, member)[1]
end

function QUERIES.HAVE_A_COMMON_MEMBER(...)
  local sets, common = { ... }, prefix .. 'v2:common'
  for i, set in ipairs(sets) do sets[i] = prefix .. set end
  call('ZINTERSTORE', common, #sets, unpack(sets))
  return call('DEL', common)
end

-- Nothing if the key is not a hash.
function QUERIES.HASH_SIZE(key)
  return tonumber(redis.pcall('HLEN', prefix .. key))
end

function QUERIES.FORMAT()
  return type(stored_format) == 'table' and '1' or stored_format
end

-- An ACL or a hosted Redis may withhold INFO.
local function info(section)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end

function QUERIES.INFO(section, name)
  return info(section):match('\n' .. name .. ':(%S+)')
end

-- The share of `maxmemory` that is in use; nothing if there is no such limit, or Redis evicts keys to keep under it.
function QUERIES.MEMORY_FILL()
  local text = info('memory')
  local limit = tonumber(text:match('\nmaxmemory:(%d+)')) or 0
  if limit == 0 or not text:find('\nmaxmemory_policy:noeviction') then return IS_FULL and 1 end
  return (text:match('\nused_memory:(%d+)') - (text:match('\nmem_not_counted_for_evict:(%d+)') or 0)) / limit
end

function QUERIES.MEMORY_IS_PAST(share)
  return (IS_FULL or (QUERIES.MEMORY_FILL() or 0) >= share) and 1
end

-- One step of a dump: a copy of all the keys as they are at one instant, made while other scripts go on writing. The
-- keys are read a page at a time, and then whatever lib/changes.lua has noted is read again. The instant is that of the
-- step which leaves nothing noted.
-- In:  token (random), lock_ms, and one step:
--      begin; abandon; scan (a cursor); read [[name, cursor]]; catch_up (how many changes to read)
-- Out: begin: whether it has begun. scan: {cursor, names}. read: {commands, count (of names read whole), cursor (in the
--      next name)}. catch_up: {commands, left, sequence}. `commands` make the keys anew, and have no prefix.

local PAGE, WORDS_A_COMMAND, BYTES_A_STEP = 200, 1000, 1024 * 1024
local raw, lock, changes = redis.call, Changes.keys()

if args.begin then
  if not raw('SET', lock, args.token, 'NX', 'PX', args.lock_ms) then return reply(false) end
  raw('DEL', changes)
  raw('SET', KEYS[1], DUMPING)
  return reply(true)
end

-- A restore, which has no lock, scans for the keys that it must delete.
if not args.ignores_format then
  if raw('GET', lock) ~= args.token then return refuse('interrupted', 'Redis was emptied, or the dump stalled') end
  raw('PEXPIRE', lock, args.lock_ms)
end

if args.abandon then
  Changes.finish()
  return reply(nil)
end

if args.scan then
  local page, names = raw('SCAN', args.scan, 'MATCH', prefix .. '*', 'COUNT', PAGE), {}
  for _, key in ipairs(page[2]) do
    local name = key:sub(#prefix + 1)
    if Changes.is_dumped(name) then names[#names + 1] = name end
  end
  return reply({ cursor = page[1], names = unless_empty(names) })
end

local commands, bytes = {}, 0

local function emit(verb, name, words)
  for first = 1, #words, WORDS_A_COMMAND do
    local command = { verb, name }
    for i = first, math.min(first + WORDS_A_COMMAND - 1, #words) do
      command[#command + 1], bytes = words[i], bytes + #words[i]
    end
    commands[#commands + 1] = command
  end
end

local function emit_expiry(name)
  local left = raw('PTTL', prefix .. name)
  if left >= 0 then emit('PEXPIREAT', name, { string.format('%d', now + left) }) end
end

-- For each type that has members: the commands that scan, read, add and remove them.
local COLLECTIONS = {
  hash = { scan = 'HSCAN', get = 'HGET', add = 'HSET', remove = 'HDEL' },
  set = { scan = 'SSCAN', add = 'SADD', remove = 'SREM' },
  zset = { scan = 'ZSCAN', get = 'ZSCORE', add = 'ZADD', remove = 'ZREM' },
}

-- Redis reads a sorted set's member before its score, and writes it after.
local function emit_members(kind, name, words)
  for i = 1, kind == 'zset' and #words or 0, 2 do words[i], words[i + 1] = words[i + 1], words[i] end
  emit(COLLECTIONS[kind].add, name, words)
end

-- Reads one page of a key. Returns the next page's cursor, which is '0' after the last.
local function read_page(name, cursor)
  local key, next_cursor = prefix .. name, '0'
  local kind = raw('TYPE', key).ok
  if cursor == '0' then commands[#commands + 1] = { 'DEL', name } end
  if kind == 'string' then
    emit('SET', name, { raw('GET', key) })
  elseif kind == 'list' then
    emit('RPUSH', name, raw('LRANGE', key, 0, -1))
  elseif kind == 'stream' then
    local entries = raw('XRANGE', key, '(' .. cursor, '+', 'COUNT', PAGE)
    for _, entry in ipairs(entries) do emit('XADD', name, { entry[1], unpack(entry[2]) }) end
    if #entries == PAGE then next_cursor = entries[PAGE][1] end
  elseif COLLECTIONS[kind] then
    local page = raw(COLLECTIONS[kind].scan, key, cursor, 'COUNT', PAGE)
    next_cursor = page[1]
    emit_members(kind, name, page[2])
  end
  emit_expiry(name)
  return next_cursor
end

if args.read then
  local count, cursor = 0, nil
  while count < #args.read and bytes < BYTES_A_STEP do
    local name, first_cursor = unpack(args.read[count + 1])
    cursor = read_page(name, cursor or first_cursor)
    if cursor == '0' then count, cursor = count + 1, nil end
  end
  return reply({ commands = unless_empty(commands), count = count, cursor = cursor })
end

local function read_again(change)
  local zero = change:find('\0', 1, true)
  local name, member = change:sub(1, (zero or 0) - 1), zero and change:sub(zero + 1)
  local kind = raw('TYPE', prefix .. name).ok
  local collection = member and COLLECTIONS[kind]
  if not collection then
    local cursor = '0'
    repeat cursor = read_page(name, cursor) until cursor == '0'
    return
  end
  local value = collection.get and raw(collection.get, prefix .. name, member)
  if value or not collection.get and raw('SMISMEMBER', prefix .. name, member)[1] == 1 then
    emit_members(kind, name, { member, value or nil })
  else
    emit(collection.remove, name, { member })
  end
  emit_expiry(name)
end

for _, change in ipairs(raw('SRANDMEMBER', changes, args.catch_up)) do
  read_again(change)
  raw('SREM', changes, change)
end
local left = raw('SCARD', changes)
if left == 0 then Changes.finish() end
return reply({ commands = unless_empty(commands), left = left, sequence = tonumber(raw('HGET', META, 'sequence')) })

-- One page of records, newest first unless `oldest_first`.
-- In:  sources (each a list of indexes, all of which a record must be in), cursor, oldest_first, limit, depth
-- Out: {refs, next_cursor}, with the refs' records. A page may be short and still have a cursor: the walk is bounded.

local MAX_EXAMINED = 1000
local MAX_PAGE_BYTES = 4 * 1024 * 1024

-- The smallest index of each source is the one that is walked.
for _, indexes in ipairs(args.sources) do
  local least = math.huge
  for _, index in ipairs(indexes) do
    local size = indexes[2] and call('ZCARD', prefix .. index) or 0
    if size < least then indexes.walked, least = index, size end
  end
end

local function is_in_all(entry)
  for _, index in ipairs(entry.indexes) do
    if index ~= entry.indexes.walked and not call('ZSCORE', prefix .. index, entry.ref) then return false end
  end
  return true
end

-- The next entries of all the sources, merged.
local function entries_after(place, count)
  local entries = {}
  local range, from, to = 'ZREVRANGEBYSCORE', place and place - 1 or '+inf', '-inf'
  if args.oldest_first then range, from, to = 'ZRANGEBYSCORE', place and place + 1 or '-inf', '+inf' end
  for _, indexes in ipairs(args.sources) do
    local page = call(range, prefix .. indexes.walked, from, to, 'WITHSCORES', 'LIMIT', 0, count)
    for i = 1, #page, 2 do
      entries[#entries + 1] = { ref = page[i], place = tonumber(page[i + 1]), indexes = indexes }
    end
  end
  local sign = args.oldest_first and 1 or -1
  table.sort(entries, function(a, b) return sign * a.place < sign * b.place end)
  return entries
end

local refs, examined, cursor = {}, 0, args.cursor
local batch = math.max(args.limit + 1, 20)
repeat
  local entries = entries_after(cursor, batch)
  for i = 1, math.min(#entries, batch) do
    if #refs == args.limit or Facts.bytes > MAX_PAGE_BYTES or examined >= MAX_EXAMINED then
      return reply({ refs = unless_empty(refs), next_cursor = cursor })
    end
    local before = #found_records
    if is_in_all(entries[i]) and Facts.record(entries[i].ref, args.depth) then refs[#refs + 1] = entries[i].ref end
    -- A record that brings others along counts for them too.
    cursor, examined = entries[i].place, examined + math.max((#found_records - before) / 3 - 1, 1)
  end
until #entries < batch
return reply({ refs = unless_empty(refs) })

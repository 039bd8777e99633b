-- One page of records, newest first. It walks the smallest index that the filter names.
-- In:  projects, kind, state, labels, resource (an id), before (a cursor), limit
-- Out: {items, next_cursor}. A page may be short and still have a cursor: the walk is bounded.

local MAX_EXAMINED = 1000
local MAX_PAGE_BYTES = 4 * 1024 * 1024

local function smallest_index(project)
  local candidates = {}
  if args.state then candidates[1] = Record.index(project, args.kind, 'state', args.state) end
  if args.state == 'deleted' then return candidates[1] end
  if args.resource then table.insert(candidates, Record.index(project, args.kind, 'resource', args.resource)) end
  for name, value in pairs(args.labels) do
    table.insert(candidates, Record.index(project, args.kind, 'label', name .. '=' .. value))
  end
  local smallest, size = Record.index(project, args.kind), math.huge
  for _, candidate in ipairs(candidates) do
    local count = call('ZCARD', candidate)
    if count < size then smallest, size = candidate, count end
  end
  return smallest
end

local function matches(record)
  if args.state and record.state ~= args.state then return false end
  if args.resource and record.resource.id ~= args.resource then return false end
  for name, value in pairs(args.labels) do
    if (record.labels or {})[name] ~= value then return false end
  end
  return true
end

local indexes = {}
for i, project in ipairs(args.projects) do indexes[i] = smallest_index(project) end

-- The next entries of all the indexes, merged.
local function entries_before(sequence, count)
  local entries = {}
  for _, source in ipairs(indexes) do
    local from = sequence and sequence - 1 or '+inf'
    local page = call('ZREVRANGEBYSCORE', source, from, '-inf', 'WITHSCORES', 'LIMIT', 0, count)
    for i = 1, #page, 2 do
      entries[#entries + 1] = { ref = page[i], sequence = tonumber(page[i + 1]) }
    end
  end
  table.sort(entries, function(a, b) return a.sequence > b.sequence end)
  return entries
end

local items, bytes, examined, cursor = {}, 0, 0, args.before
local batch = math.max(args.limit + 1, 20)
repeat
  local entries = entries_before(cursor, batch)
  for i = 1, math.min(#entries, batch) do
    if #items == args.limit or bytes > MAX_PAGE_BYTES or examined >= MAX_EXAMINED then
      return reply({ items = unless_empty(items), next_cursor = cursor })
    end
    local record = Record.get(entries[i].ref)
    if matches(record) then
      local item = record.kind == 'job' and record or Record.view(record)
      items[#items + 1], bytes = item, bytes + #(item.spec or '') + #(item.base or '')
      -- Reading a replica costs as much as examining a record.
      examined = examined + #(item.service and item.service.replicas or {})
    end
    cursor, examined = entries[i].sequence, examined + 1
  end
until #entries < batch
return reply({ items = unless_empty(items) })

-- One page of events.
-- In:  projects, or resource {project, kind, target}; types, labels, limit; and either
--      before (newest first; absent for the newest), or forward and after (oldest first; absent for none yet)
-- Out: {items, cursor (how far it looked), more, streams, resource (its id),
--      gap (events after `after` have been trimmed)}

local FILTERED_BATCH = 500

local streams, cap, resource = {}, nil, nil
if args.resource then
  local record = Record.find(args.resource.project, args.resource.kind, args.resource.target)
  if not record then return Record.not_found(args.resource.kind, args.resource.target) end
  resource = record.id
  streams[1], cap = Event.resource_stream(record)
else
  for i, project in ipairs(args.projects) do streams[i], cap = Event.project_stream(project) end
end

if args.forward and not args.after then
  return reply({ cursor = Event.latest_id(), more = false, streams = streams, resource = resource })
end

local batch = (args.types[1] or next(args.labels)) and FILTERED_BATCH or args.limit + 1
local entries, gap = {}, false
for _, stream in ipairs(streams) do
  local page
  if args.forward then
    page = call('XRANGE', stream, '(' .. args.after, '+', 'COUNT', batch)
    local is_full = page[1] and call('XLEN', stream) >= cap
    gap = gap or is_full and call('XRANGE', stream, '-', '+', 'COUNT', 1)[1][1] == page[1][1] or false
  else
    page = call('XREVRANGE', stream, args.before and '(' .. args.before or '+', '-', 'COUNT', batch)
  end
  for _, entry in ipairs(page) do
    local sequence = tonumber(entry[1]:match('%d+$'))
    entries[#entries + 1] = { id = entry[1], json = entry[2][2], rank = args.forward and sequence or -sequence }
  end
end
table.sort(entries, function(a, b) return a.rank < b.rank end)

local items, examined = {}, 0
while #items < args.limit and examined < math.min(#entries, batch) do
  examined = examined + 1
  if Event.matches(cjson.decode(entries[examined].json), args) then items[#items + 1] = entries[examined].json end
end

return reply({
  items = unless_empty(items),
  cursor = entries[examined] and entries[examined].id or args.after,
  more = examined < #entries or #entries >= batch,
  streams = streams,
  resource = resource,
  gap = gap,
})

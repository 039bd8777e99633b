-- One page of the secret versions that are sealed with another key than `key`.
-- In:  key, cursor
-- Out: {cursor ('0' at the end), stale [{ref, project, name, version}]}

local page, stale = call('SSCAN', key('secrets'), args.cursor, 'COUNT', 20), {}
for _, ref in ipairs(page[2]) do
  local record = Record.get(ref)
  for _, version in ipairs(Record.parts(record, 'version')) do
    if version.key ~= args.key then
      version.number = version.number or version.id
      stale[#stale + 1] = { ref = ref, project = record.project, name = version.name or record.name, version = version }
    end
  end
end
return reply({ cursor = page[1], stale = unless_empty(stale) })

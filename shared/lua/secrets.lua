-- Reads the sealed values of secrets.
-- In:  project, owner (the ref whose inline secrets may be wanted), wanted [{name, version (the newest if absent)}]
-- Out: by name, {secret (its id), version}; those that do not exist are left out

local found = {}
for _, wanted in ipairs(args.wanted) do
  local inline = wanted.name:find('^inline:') and wanted.name
  local record = inline and Record.get(args.owner) or not inline and Record.find(args.project, 'secret', wanted.name)
  local version = record and Secret.version(record, inline, wanted.version)
  found[wanted.name] = version and { secret = record.id, version = version } or nil
end
return reply(found)

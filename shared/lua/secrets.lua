-- Sealed values.
-- In:  project, wanted [{name, version (the newest if absent)}]
-- Out: by name, {secret (its id), version}; those that do not exist are left out

local found = {}
for _, wanted in ipairs(args.wanted) do
  local record = Record.find(args.project, 'secret', wanted.name)
  local version = record and Record.part(record, 'version', wanted.version or record.secret.version)
  found[wanted.name] = version and { secret = record.id, version = version }
end
return reply(found)

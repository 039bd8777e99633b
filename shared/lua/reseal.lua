-- Replaces a secret version's ciphertext with one under another key, unless the version has gone meanwhile.
-- In:  ref, name (the secret's), version (its number), sealed

local record = Record.get(args.ref)
local version = record and Secret.version(record, record.kind ~= 'secret' and args.name or nil, args.version)
if version then
  for field, value in pairs(args.sealed) do version[field] = value end
  Record.save_part(record, 'version', version)
end
return reply()

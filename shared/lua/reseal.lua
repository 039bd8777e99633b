-- Replaces a secret version's ciphertext with one under another key, unless it has gone meanwhile.
-- In:  ref, version (its number), sealed

local record = Record.get(args.ref)
local version = record and Record.part(record, 'version', args.version)
if version then
  args.sealed.id, args.sealed.at = version.id, version.at
  Record.save_part(record, 'version', args.sealed)
end
return reply()

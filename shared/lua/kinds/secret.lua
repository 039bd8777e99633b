-- Sealed values, in versions. A stored secret has one value, `request.sealed`. A sandbox has one for each
-- of its inline secrets, told apart by `name`.

local VERSIONS_KEPT = 10

local function version_id(name, number)
  return name and name .. ':' .. number or number
end

local function newest_number(record, name)
  if name then return (record.inline or {})[name] end
  return record.secret and record.secret.version
end

-- The secret's newest version, unless `number` is given.
function Secret.version(record, name, number)
  number = number or newest_number(record, name)
  local version = number and Record.part(record, 'version', version_id(name, number))
  if version then version.number = number end
  return version
end

function Secret.is_new(record, name, sealed)
  return sealed and (Secret.version(record, name) or {}).digest ~= sealed.digest
end

function Secret.store(record, name, sealed)
  if not Secret.is_new(record, name, sealed) then return end
  local number = (newest_number(record, name) or 0) + 1
  if name then
    record.inline = record.inline or {}
    record.inline[name] = number
  else
    record.secret = { version = number }
  end
  sealed.id, sealed.name, sealed.number, sealed.at = version_id(name, number), name, number, now
  Record.save_part(record, 'version', sealed)
  local oldest = number - VERSIONS_KEPT
  if not (record.pins or {})[tostring(oldest)] then Record.erase_part(record, 'version', version_id(name, oldest)) end
  call('SADD', key('secrets'), record.ref)
end

-- A version stays, however old, while a service's revision uses it. The secret's `pins` counts the uses of each
-- version. `used` is {secret, version}.
function Secret.count_use(project, used, change)
  local record, version = Record.get(Record.ref(project, 'secret', used.secret)), tostring(used.version)
  if not record then return end
  record.pins = record.pins or {}
  local count = (record.pins[version] or 0) + change
  record.pins[version] = count > 0 and count or nil
  Record.save(record)
  if count == 0 and used.version <= record.secret.version - VERSIONS_KEPT then
    Record.erase_part(record, 'version', version)
  end
end

-- `names` is a set of a sandbox's inline secrets.
function Secret.erase(record, names)
  for _, stored in ipairs(Record.parts(record, 'version')) do
    if names[stored.name] then
      Record.erase_part(record, 'version', stored.id)
      record.inline[stored.name] = nil
    end
  end
  Record.save(record)
end

function Secret.erase_all(record)
  for _, stored in ipairs(Record.parts(record, 'version')) do Record.erase_part(record, 'version', stored.id) end
  call('SREM', key('secrets'), record.ref)
end

Kinds.secret = { buried = Secret.erase_all }

function Kinds.secret.has_news(record, request)
  return Secret.is_new(record, nil, request.sealed)
end

function Kinds.secret.after(record, request)
  if request.verb == 'delete' or Secret.is_new(record, nil, request.sealed) then
    for _, template in ipairs(Pool.templates(record.project)) do
      if template.secrets[record.name] then Pool.flush(template) end
    end
  end
  Secret.store(record, nil, request.sealed)
end

-- Records, and the indexes that list them. A record is addressed by its ref, `project:kind:id`.
-- It is read once a script and written once, when the script replies.

local loaded, changed = {}, {}

function Record.ref(project, kind, id)
  return project .. ':' .. kind .. ':' .. id
end

function Record.key(record)
  return key('record', record.ref)
end

-- How a job or a delivery names the resource that it belongs to.
function Record.pointer(record)
  return { ref = record.ref, kind = record.kind, id = record.id, name = record.name }
end

function Record.get(ref)
  if ref and loaded[ref] == nil then
    local stored = call('HGET', key('record', ref), 'record')
    loaded[ref] = stored and cjson.decode(stored)
  end
  return ref and loaded[ref] or nil
end

function Record.find(project, kind, id_or_name)
  local id = id_or_name:find('_', 1, true) and id_or_name or call('HGET', key('names', project, kind), id_or_name)
  return id and Record.get(Record.ref(project, kind, id)) or nil
end

-- Of a sorted set of refs.
function Record.first_in(set)
  return Record.get(call('ZRANGE', set, 0, 0)[1])
end

function Record.not_found(kind, id_or_name)
  return refuse('not_found', 'there is no ' .. kind .. ' `' .. id_or_name .. '`')
end

function Record.save(record)
  changed[record.ref] = record
end

function Record.flush()
  for ref, record in pairs(changed) do
    call('HSET', key('record', ref), 'record', cjson.encode(record))
  end
end

-- Indexes are sorted by `sequence`, and hold refs.
function Record.index(project, kind, ...)
  return key('index', project, kind, ...)
end

local function index(record, ...)
  call('ZADD', Record.index(record.project, record.kind, ...), record.sequence, record.ref)
end

local function unindex(record, ...)
  call('ZREM', Record.index(record.project, record.kind, ...), record.ref)
end

function Record.set_state(record, state)
  if record.state == state then return end
  local previous = record.state
  if previous then unindex(record, 'state', previous) end
  index(record, 'state', state)
  record.state, record.updated_at = state, now
  Record.save(record)
  Event.note(record, state, previous)
end

function Record.set_labels(record, labels)
  for name, value in pairs(record.labels or {}) do
    unindex(record, 'label', name .. '=' .. value)
  end
  for name, value in pairs(labels) do
    index(record, 'label', name .. '=' .. value)
  end
  record.labels = labels
  Record.save(record)
end

function Record.create(project, kind, id, record)
  record.v, record.project, record.kind, record.id = FORMAT, project, kind, id
  record.ref = Record.ref(project, kind, id)
  record.sequence = call('HINCRBY', META, 'sequence', 1)
  record.created_at, record.updated_at = now, now
  loaded[record.ref] = record
  Record.save(record)
  index(record)
  if record.resource then index(record, 'resource', record.resource.id) end
  return record
end

-- Takes a record out of every list but that of its state.
function Record.unlist(record)
  unindex(record)
  if record.resource then unindex(record, 'resource', record.resource.id) end
  for name, value in pairs(record.labels or {}) do
    unindex(record, 'label', name .. '=' .. value)
  end
end

-- Starts the retention period of a record that will not change again.
function Record.retire(ref)
  call('ZADD', key('retired'), now, ref)
end

function Record.erase(record)
  Record.unlist(record)
  unindex(record, 'state', record.state)
  call('DEL', Record.key(record), (Event.resource_stream(record)))
  loaded[record.ref], changed[record.ref] = false, nil
end

-- Groups, allocations and a secret's versions are fields of their owner's hash, named `<part>:<id>`.
function Record.part(record, part, id)
  local stored = call('HGET', Record.key(record), part .. ':' .. id)
  return stored and cjson.decode(stored) or nil
end

function Record.parts(record, part)
  local found = {}
  for _, field in ipairs(call('HKEYS', Record.key(record))) do
    local id = field:match('^' .. part .. ':(.+)')
    if id then found[#found + 1] = Record.part(record, part, id) end
  end
  return found
end

function Record.save_part(record, part, value)
  call('HSET', Record.key(record), part .. ':' .. value.id, cjson.encode(value))
end

function Record.erase_part(record, part, id)
  call('HDEL', Record.key(record), part .. ':' .. id)
end

-- All that the API shows of a resource. `spec` and `status` are opaque here.
function Record.snapshot(record, job)
  local opaque = call('HMGET', Record.key(record), 'spec', 'status')
  return { record = record, spec = opaque[1] or nil, status = opaque[2] or nil, job = job or Record.get(record.job) }
end

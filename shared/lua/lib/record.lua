-- Records, and the indexes that list them. A record is addressed by its ref, `project:kind:id`.
-- It is read once a script and written once, when the script replies.
-- A `hidden` one, which is a pool member or belongs to one, is in no list, has no events, and cannot be found.

local loaded, changed = {}, {}

function Record.ref(project, kind, id)
  return project .. ':' .. kind .. ':' .. id
end

-- For what a script itself creates. Ids are never reused, even if a failover turns the sequence back.
function Record.new_id(id_prefix, seed)
  return id_prefix .. '_' .. redis.sha1hex(seed .. now .. call('HINCRBY', META, 'sequence', 1)):sub(1, 20)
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
  local record = id and Record.get(Record.ref(project, kind, id))
  return record and not record.hidden and record or nil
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
  if record.hidden then return end
  call('ZADD', Record.index(record.project, record.kind, ...), record.sequence, record.ref)
end

local function unindex(record, ...)
  call('ZREM', Record.index(record.project, record.kind, ...), record.ref)
end

-- Across all projects, for the metrics.
local function count(record, state, change)
  if state and not record.hidden then call('HINCRBY', key('counts'), record.kind .. ':' .. state, change) end
end

function Record.set_state(record, state)
  if record.state == state then return end
  local previous = record.state
  if previous then unindex(record, 'state', previous) end
  index(record, 'state', state)
  count(record, previous, -1)
  count(record, state, 1)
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

local function list(record)
  record.sequence = call('HINCRBY', META, 'sequence', 1)
  record.created_at, record.updated_at = now, now
  Record.save(record)
  index(record)
  if record.resource then index(record, 'resource', record.resource.id) end
  if record.state then index(record, 'state', record.state) end
  count(record, record.state, 1)
end

function Record.create(project, kind, id, record)
  record.v, record.project, record.kind, record.id = FORMAT, project, kind, id
  record.ref = Record.ref(project, kind, id)
  loaded[record.ref] = record
  list(record)
  return record
end

-- As if it had been created now.
function Record.reveal(record)
  record.hidden = nil
  list(record)
end

-- Takes a record out of every list but that of its state.
function Record.unlist(record)
  unindex(record)
  if record.resource then unindex(record, 'resource', record.resource.id) end
  for name, value in pairs(record.labels or {}) do
    unindex(record, 'label', name .. '=' .. value)
  end
end

-- Starts the retention period of a record that will not change again. A hidden one has none.
function Record.retire(ref)
  call('ZADD', key('retired'), Record.get(ref).hidden and 0 or now, ref)
end

function Record.erase(record)
  Record.unlist(record)
  unindex(record, 'state', record.state)
  count(record, record.state, -1)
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

-- All that the API shows of a resource. `spec`, `status` and `base`, its template's spec, are opaque here.
function Record.snapshot(record, job)
  local spec, status, base = unpack(call('HMGET', Record.key(record), 'spec', 'status', 'base'))
  return {
    record = record, job = job or Record.get(record.job),
    spec = spec or nil, status = status or nil, base = record.kind ~= 'template' and base or nil,
    pool = record.kind == 'template' and Pool.summary(record) or nil,
    fleet = record.kind == 'fleet' and Fleet.summary(record) or nil,
    outlook = Line.outlook(record),
    used = record.kind == 'project' and Quota.used(record.name) or nil,
  }
end

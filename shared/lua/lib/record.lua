-- Records, and the indexes that list them. A record is addressed by its ref, `project:kind:id`.
-- A record is read once a script and written once, when the script replies. A `hidden` record, which is a pool member
-- or belongs to one, is in no list, has no events, and cannot be found.

local loaded, changed, counts, part_names, history = {}, {}, {}, {}, nil

function Record.ref(project, kind, id)
  return project .. ':' .. kind .. ':' .. id
end

-- An id for a record that a script itself creates. Ids are never reused, even if a failover turns the sequence back.
function Record.new_id(id_prefix, seed)
  return id_prefix .. '_' .. redis.sha1hex(seed .. now .. call('HINCRBY', META, 'sequence', 1)):sub(1, 20)
end

-- Redis's replication id. It changes when Redis restarts or a replica takes over, which is when writes can have been
-- lost.
function Record.replication_id()
  history = history or info('replication', 'master_replid')
  return history
end

-- Whether writes to a record that was made with a `history` may have been lost.
function Record.is_doubtful(record)
  return record.history and record.history ~= (Record.replication_id() or record.history)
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

-- The first record in a sorted set of refs.
function Record.first_in(set)
  return Record.get(call('ZRANGE', set, 0, 0)[1])
end

function Record.absence(kind, id_or_name)
  local is_service = kind == 'sandbox' and args.project and Record.find(args.project, 'service', id_or_name)
  local hint = is_service and '; there is service/' .. id_or_name or ''
  return 'there is no ' .. kind .. ' `' .. id_or_name .. '`' .. hint
end

function Record.not_found(kind, id_or_name)
  return refuse('not_found', Record.absence(kind, id_or_name))
end

function Record.save(record)
  changed[record.ref] = record
end

function Record.flush()
  for ref, record in pairs(changed) do
    call('HSET', key('record', ref), 'record', cjson.encode(record))
    changed[ref] = nil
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

-- Counts records by kind and state across all projects, for the metrics.
local function count(record, state, change)
  if not state or record.hidden then return end
  local name = record.kind .. ':' .. state
  counts[name] = (counts[name] or 0) + change
end

function Record.flush_counts()
  for name, change in pairs(counts) do
    if change ~= 0 then call('HINCRBY', key('counts'), name, change) end
  end
  counts = {}
end

-- Forgets all that has been read, and all changes that have not been written.
function Record.discard()
  loaded, changed, counts, part_names = {}, {}, {}, {}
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
  Usage.note(record)
  if record.scheduled_by then Kinds.schedule.follow(record) end
  if record.has_route or record.kind == 'replica' then Route.touch(record) end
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
  Usage.note(record)
end

function Record.set_owner(record, pointer)
  if record.resource then unindex(record, 'resource', record.resource.id) end
  record.resource = pointer
  index(record, 'resource', pointer.id)
  Record.save(record)
end

-- The records of a kind that belong to `owner`, oldest first. Each is listed until it is seen to be gone.
function Record.owned(owner, kind)
  local owned = {}
  for i, ref in ipairs(call('ZRANGE', Record.index(owner.project, kind, 'resource', owner.id), 0, -1)) do
    owned[i] = Record.get(ref)
  end
  return owned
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
  Budget.count_new(record)
  return record
end

-- Lists a hidden record as if it had been created now.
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

-- Starts the retention period of a record that will not change again. A record that users cannot ask for has no
-- retention.
function Record.retire(ref)
  local record = Record.get(ref)
  local at = (record.hidden or record.kind == 'replica') and 0 or now
  call('ZADD', key('retired'), at, ref)
  Budget.retire(record, at)
end

local function erase(record)
  Budget.erase(record)
  Record.unlist(record)
  unindex(record, 'state', record.state)
  count(record, record.state, -1)
  if record.has_route then call('ZREM', key('routes'), record.ref) end
  call('DEL', Record.key(record), (Event.resource_stream(record)))
  loaded[record.ref], changed[record.ref], part_names[record.ref] = false, nil, nil
end

-- Ends the retention of a retired record.
function Record.purge(ref)
  local record = Record.get(ref)
  if record then
    -- A sidecar of the first release does not free the charge of what it has removed.
    if record.charge then Quota.charge(record, nil) end
    Resource.hook(record.kind, 'erased', record)
    erase(record)
  end
  call('ZREM', key('retired'), ref)
end

-- Groups, allocations, a secret's versions and the like are fields of their owner's hash, named `<part>:<id>`.
function Record.part(record, part, id)
  local stored = call('HGET', Record.key(record), part .. ':' .. id)
  return stored and cjson.decode(stored) or nil
end

function Record.parts(record, part)
  local found, start = {}, part .. ':'
  part_names[record.ref] = part_names[record.ref] or call('HKEYS', Record.key(record))
  for _, name in ipairs(part_names[record.ref]) do
    if name:sub(1, #start) == start then found[#found + 1] = Record.part(record, part, name:sub(#start + 1)) end
  end
  return found
end

function Record.save_part(record, part, value)
  call('HSET', Record.key(record), part .. ':' .. value.id, cjson.encode(value))
  part_names[record.ref] = nil
end

function Record.erase_part(record, part, id)
  call('HDEL', Record.key(record), part .. ':' .. id)
  part_names[record.ref] = nil
end

-- The resource view: all that the API shows of a resource. `spec`, `status` and `base` are opaque here. `base` is a
-- sandbox's template, what a service aims to run, or what was resolved for a replica's revision, such as secret
-- versions and image digests.
function Record.view(record, job)
  local spec, status, base = unpack(call('HMGET', Record.key(record), 'spec', 'status', 'base'))
  return {
    record = record, job = job or Record.get(record.job),
    spec = spec or nil, status = status or nil, base = record.kind ~= 'template' and base or nil,
    pool = record.kind == 'template' and Pool.summary(record) or nil,
    fleet = record.kind == 'fleet' and Fleet.summary(record) or nil,
    service = record.kind == 'service' and Service.summary(record) or nil,
    tcp_host = (record.gateway_ports or record.awaits) and Route.tcp_host(),
    domain = record.kind == 'flow' and record.has_route and Flow.domain() or nil,
    draining_until = record.drain and Route.draining_until(record),
    node_note = record.silent_node and Node.note(record),
    outlook = record.line and WaitQueue.outlook(record),
    used = record.kind == 'project' and select(2, Quota.describe(record.name)) or nil,
  }
end

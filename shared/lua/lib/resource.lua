-- A request to change a resource, from a user or a schedule. It is checked whole, then applied.
--   project, kind, target (id or name), verb, job_id, max_attempts, if_match
--   state      what it reads as until a sidecar looks; without one it keeps its state
--   immediate  no sidecar is needed, so the job ends here
--   id, spec, labels, secrets [{path, name}], subscription   with post and put
--   essence    the part of the spec that a sidecar acts on
--   force (nodes), sealed (secrets), operator (webhooks), next_at (schedules)

local MAX_WEBHOOKS = 20
local SECRET_VERSIONS_KEPT = 10

local DESIRED = { stop = 'stopped', start = 'running', restart = 'running', delete = 'deleted' }
local SCHEDULING = { cordon = 'cordoned', uncordon = 'open', drain = 'draining' }

local function has_new_value(record, request)
  local newest = record.secret and Record.part(record, 'version', record.secret.version)
  return request.sealed and not (newest and newest.digest == request.sealed.digest)
end

local function is_unchanged(record, request)
  local verb = request.verb
  if verb == 'put' then
    return call('HGET', Record.key(record), 'spec') == request.spec and not has_new_value(record, request)
  end
  if SCHEDULING[verb] then return (record.scheduling or 'open') == SCHEDULING[verb] end
  if request.force and not record.forced then return false end
  return verb ~= 'restart' and record.desired == DESIRED[verb] and not record.parked
end

local function find(request)
  local record = Record.find(request.project, request.kind, request.target)
  -- A node's name is free once it is being deleted, but it may still have to be forced out by it.
  local leaving = not record and request.force and call('HGET', key('leaving'), request.target)
  return leaving and Node.get(leaving) or record
end

local function objection(record, request)
  local kind, target = request.kind, request.target
  if record and record.desired == 'deleted' and request.verb ~= 'delete' then
    return 'deleted', kind .. ' `' .. target .. '` has been deleted'
  elseif record and request.verb == 'post' then
    return 'name_taken', 'a ' .. kind .. ' called `' .. target .. '` already exists'
  elseif record and record.v > FORMAT then
    return 'newer_format', 'a later release of Davit wrote this ' .. kind .. '; upgrade the API'
  elseif not record and (not request.spec or target:find('_', 1, true)) then
    return 'not_found', 'there is no ' .. kind .. ' `' .. target .. '`'
  elseif request.if_match and request.if_match ~= (record and record.generation or 0) then
    local actual = record and 'the generation is ' .. record.generation or 'it does not exist'
    return 'generation_mismatch', 'If-Match is ' .. request.if_match .. ', but ' .. actual
  elseif not record and kind == 'webhook' and call('SCARD', key('webhooks', request.project)) >= MAX_WEBHOOKS then
    return 'limit_reached', 'a project may have ' .. MAX_WEBHOOKS .. ' webhooks'
  end
end

-- {record, change = created | updated | unchanged}, or {refused = {code, message, path}}.
function Resource.check(request)
  local record = find(request)
  local code, message = objection(record, request)
  if code then return { refused = { code = code, message = message } } end
  if record and (record.state == 'deleted' or is_unchanged(record, request)) then
    return { record = record, change = 'unchanged' }
  end
  for _, secret in ipairs(request.secrets or {}) do
    if not Record.find(request.project, 'secret', secret.name) then
      message = 'there is no secret `' .. secret.name .. '`'
      return { refused = { code = 'secret_missing', message = message, path = secret.path } }
    end
  end
  return { record = record, change = record and 'updated' or 'created' }
end

-- What each kind keeps beside its record.
local AFTER = {}

function AFTER.node(node, request)
  local verb = request.verb
  node.scheduling, node.forced = SCHEDULING[verb] or node.scheduling, request.force or node.forced
  if SCHEDULING[verb] then Event.note(node, SCHEDULING[verb]) end
  if verb == 'delete' then call('HSET', key('leaving'), node.name, node.id) end
  if verb == 'delete' or SCHEDULING[verb] then Node.wake_residents(node) end
  Node.offer_room(node)
end

function AFTER.secret(record, request)
  local version = record.secret and record.secret.version or 0
  if request.verb == 'delete' then
    for _, stored in ipairs(Record.parts(record, 'version')) do Record.erase_part(record, 'version', stored.id) end
    call('SREM', key('secrets'), record.ref)
  elseif has_new_value(record, request) then
    request.sealed.id, request.sealed.at, record.secret = version + 1, now, { version = version + 1 }
    Record.save_part(record, 'version', request.sealed)
    Record.erase_part(record, 'version', version + 1 - SECRET_VERSIONS_KEPT)
    call('SADD', key('secrets'), record.ref)
  end
end

function AFTER.webhook(record, request)
  call(request.verb == 'delete' and 'SREM' or 'SADD', key('webhooks', record.project), record.ref)
  local hears_nodes = request.operator and request.verb ~= 'delete'
  call(hears_nodes and 'SADD' or 'SREM', key('webhooks', SYSTEM), record.ref)
end

function AFTER.schedule(record, request)
  local armed_for = record.schedule and record.schedule.next_at
  -- A time that has come is left for its tick, which may be late.
  local next_at = armed_for and armed_for <= now and armed_for or request.next_at
  Resource.arm(record, record.desired == 'running' and next_at or nil)
end

-- Sets when a schedule is next due, if ever.
function Resource.arm(record, next_at)
  record.schedule = record.schedule or {}
  record.schedule.next_at = next_at
  Record.save(record)
  call('ZREM', key('schedules'), record.ref)
  if next_at then call('ZADD', key('schedules'), next_at, record.ref) end
end

-- Once a resource is deleted and nothing of it is left anywhere.
function Resource.bury(record)
  Record.unlist(record)
  Record.retire(record.ref)
  Record.retire(record.job)
  if record.kind == 'node' then Node.erase_keys(record) end
end

-- `checked` is what Resource.check answered. Returns the record and the request's job.
function Resource.apply(request, checked)
  local record, verb = checked.record, request.verb
  if checked.change == 'unchanged' then return record, Record.get(record.job) end

  local names = key('names', request.project, request.kind)
  local action = not record and 'create' or verb == 'put' and 'update' or verb
  if not record then
    local fields = { name = request.target, generation = 0, desired = 'running' }
    record = Record.create(request.project, request.kind, request.id, fields)
    call('HSET', names, record.name, record.id)
  end
  -- A change of labels, say, must not set a finished or cancelled generation going again.
  local essence = request.essence and redis.sha1hex(request.essence)
  local parked, failure = record.parked, record.error
  local is_cosmetic = essence and essence == record.essence and not Job.unfinished(record)
  if is_cosmetic then request.immediate, request.state = true, nil end
  if request.spec then
    record.essence = essence
    call('HSET', Record.key(record), 'spec', request.spec)
    Record.set_labels(record, request.labels)
    record.subscription = request.subscription
  end
  if verb == 'delete' and record.desired ~= 'deleted' then call('HDEL', names, record.name) end
  if verb == 'restart' then record.restart_generation = record.generation + 1 end
  record.desired = DESIRED[verb] or record.desired

  -- An update leaves the state alone, unless it is a second chance for something that failed.
  local second_chance = parked and failure and record.desired == 'running'
  if request.state and (action ~= 'update' or second_chance) then Record.set_state(record, request.state) end
  if action == 'update' then Event.note(record, 'updated') end

  local job = Job.begin(record, action, request)
  if is_cosmetic then record.parked, record.error = parked, failure end
  if AFTER[record.kind] then AFTER[record.kind](record, request) end
  if not request.immediate or record.kind == 'node' then Queue.interrupt(record) end
  if record.state == 'deleted' then Resource.bury(record) end
  return record, job
end

-- A request to change a resource, from a user, a schedule or a timer. It is checked whole, then applied.
--   project, kind, target (id or name), verb, job_id, max_attempts, if_match
--   state        what the resource reads as until a sidecar looks; without one the resource keeps its state
--   immediate    no sidecar is needed, so the job ends here
--   id, spec, labels, secrets [{path, name}], subscription   with post and put
--   hashed_part  the part of the spec that a sidecar acts on; the record stores its hash as `essence`
--   fleet        the fleet that the spec names
--   cause        why the request was made, where no user asked
--   action       what the request's job is called, where the verb does not say
--
-- What is particular to a kind is in `Kinds[kind]`, which may have:
--   find(request)               a record that its name or id alone does not find
--   has_news(record, request)   whether a put or a start changes something that is not in the spec
--   validate(request, checked)  a refusal's code, message and path
--   before(request, checked)    may adjust both arguments
--   after(record, request, checked)
--   repeated(record, verb)      after a request that changed nothing
--   observed(record, previous)  a sidecar has changed the record's state
--   settled(record, outcome)    a lease on the record has ended
--   parked(record, failure)     the record's generation has failed, or been cancelled
--   is_committed(record)        whether it is too late to cancel the record's job
--   demand(record)              what the record needs of the quota to be tried again
--   retried(record)             the parked generation is to be tried again
--   idle(record)                the record has had no activity, and its kind has an idle action of its own
--   route(record)               what gateways serve of the record
--   used(record)                a gateway has had a request for the record; false if the request cannot wake it
--   wake_for_call(record, wanted) wakes an idle record; true while the call has to wait, or a refusal as second result
--   buried(record)
--   erased(record)              the record's retention has ended

local DESIRED = {
  stop = 'stopped', start = 'running', restart = 'running', pause = 'paused', resume = 'running', delete = 'deleted',
  suspend = 'paused', archive = 'stopped', recover = 'running',
}
local ORDERED_STATE = { stop = 'stopping', archive = 'stopping', delete = 'deleting' }

function Resource.hook(kind, name, ...)
  local hook = Kinds[kind] and Kinds[kind][name]
  if hook then return hook(...) end
end

-- A node's or a fleet's name is free once it is being deleted, but a forced delete may still have to find it by that
-- name.
function Resource.note_leaving(record, request)
  record.forced = request.force or record.forced
  call('HSETNX', key('leaving', record.kind), record.name, record.id)
end

function Resource.find_leaving(request)
  local id = request.force and call('HGET', key('leaving', request.kind), request.target)
  return id and Record.get(Record.ref(SYSTEM, request.kind, id)) or nil
end

function Resource.has_left(record)
  local leaving = key('leaving', record.kind)
  if call('HGET', leaving, record.name) == record.id then call('HDEL', leaving, record.name) end
end

function Resource.desired(record, request)
  return DESIRED[request.verb] or record and record.desired or 'running'
end

local function is_unchanged(record, request, has_news)
  local verb = request.verb
  if verb == 'put' then return call('HGET', Record.key(record), 'spec') == request.spec and not has_news end
  if Node.SCHEDULING[verb] then return (record.scheduling or 'open') == Node.SCHEDULING[verb] end
  if request.force and not record.forced then return false end
  if verb == 'restart' or verb == 'recover' or verb == 'archive' and not record.archive then return false end
  return record.desired == DESIRED[verb] and not record.parked and not has_news
end

local function find_refusal(record, request)
  local kind, target = request.kind, request.target
  if record and record.desired == 'deleted' and request.verb ~= 'delete' then
    return 'deleted', kind .. ' `' .. target .. '` has been deleted'
  elseif record and request.verb == 'post' then
    return 'name_taken', 'a ' .. kind .. ' called `' .. target .. '` already exists'
  elseif record and record.v > FORMAT then
    return 'newer_format', 'a later release of Davit wrote this ' .. kind .. '; upgrade the API'
  elseif not record and (not request.spec or target:find('_', 1, true)) then
    return 'not_found', Record.absence(kind, target)
  elseif request.if_match and request.if_match ~= (record and record.generation or 0) then
    local actual = record and 'the generation is ' .. record.generation or 'it does not exist'
    return 'generation_mismatch', 'If-Match is ' .. request.if_match .. ', but ' .. actual
  end
end

local function refused(code, message, path)
  return code and { refused = { code = code, message = message, path = path } }
end

local function missing_secret(request)
  for _, secret in ipairs(request.secrets or {}) do
    if not Record.find(request.project, 'secret', secret.name) then
      return 'secret_missing', 'there is no secret `' .. secret.name .. '`', secret.path
    end
  end
end

-- Returns {record, change = created | updated | unchanged, metadata_only}, or {refused = {code, message, path}}.
function Resource.check(request)
  local kind = request.kind
  local record = Record.find(request.project, kind, request.target) or Resource.hook(kind, 'find', request)
  local refusal = refused(find_refusal(record, request))
  if refusal then return refusal end
  local has_news = record and (request.spec or request.verb == 'start')
    and Resource.hook(kind, 'has_news', record, request)
  if record and (record.state == 'deleted' or is_unchanged(record, request, has_news)) then
    return { record = record, change = 'unchanged' }
  end
  local checked = { record = record, change = record and 'updated' or 'created' }
  checked.metadata_only = record and request.hashed_part and redis.sha1hex(request.hashed_part) == record.essence
    and not has_news and not Job.unfinished(record)
  return refused(missing_secret(request)) or refused(Resource.hook(kind, 'validate', request, checked))
    or refused(Budget.refusal(request, checked)) or checked
end

-- Called once a resource is deleted and nothing of it is left anywhere.
function Resource.finalize(record)
  Record.unlist(record)
  Record.retire(record.ref)
  Record.retire(record.job)
  Resource.hook(record.kind, 'buried', record)
  Budget.measure(record)
  if Budget.is_redis_short() then Budget.erase_soon() end
end

-- `checked` is what Resource.check answered. Returns the record and the request's job.
function Resource.apply(request, checked)
  local kind, verb = request.kind, request.verb
  if checked.change == 'unchanged' then
    if verb ~= 'delete' then Resource.hook(kind, 'repeated', checked.record, verb) end
    return checked.record, Record.get(checked.record.job)
  end

  -- A change of labels, say, must not set a finished or cancelled generation going again.
  if checked.metadata_only then request.immediate, request.state = true, nil end
  Resource.hook(kind, 'before', request, checked)
  local action = checked.change == 'created' and 'create' or request.action or verb == 'put' and 'update' or verb
  local record = checked.record
    or Record.create(request.project, kind, request.id, { name = request.target, generation = 0 })
  local names = key('names', record.project, kind)
  if action == 'create' then call('HSET', names, record.name, record.id) end
  if verb == 'delete' and call('HGET', names, record.name) == record.id then call('HDEL', names, record.name) end
  if request.spec then
    record.essence = request.hashed_part and redis.sha1hex(request.hashed_part)
    call('HSET', Record.key(record), 'spec', request.spec)
    Record.set_labels(record, request.labels)
    record.subscription = request.subscription
  end
  if verb == 'restart' then record.restart_generation = record.generation + 1 end
  if DESIRED[verb] then record.cause = request.cause end
  record.desired = Resource.desired(record, request)

  -- An update leaves the state alone, unless the update is a second chance for a resource that failed.
  local second_chance = record.parked and record.error and record.desired == 'running'
  if request.state and (action ~= 'update' or second_chance) then Record.set_state(record, request.state) end
  if request.spec and action ~= 'create' then Event.note(record, 'updated') end

  if not checked.metadata_only then record.parked, record.error = nil, nil end
  local job = Job.begin(record, action, request)
  Resource.hook(kind, 'after', record, request, checked)
  if not request.immediate then Queue.interrupt(record) end
  if record.state == 'deleted' then Resource.finalize(record) elseif request.spec then Budget.measure(record) end
  return record, job
end

-- A request with no spec that Davit itself makes.
function Resource.order(record, verb, cause, force)
  if record.desired == 'deleted' and (record.forced or not force) then return end
  if verb == 'delete' and Sandbox.is_protected(record) then return end
  local request = { kind = record.kind, verb = verb, state = ORDERED_STATE[verb], cause = cause, force = force }
  if verb == 'stop' and record.kind == 'flow' then request.state = nil end
  request.job_id, request.max_attempts = Record.new_id('job', record.ref), Job.DEFAULT_ATTEMPTS
  Resource.apply(request, { record = record, change = 'updated' })
end

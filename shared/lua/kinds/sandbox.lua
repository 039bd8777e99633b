-- Requests on sandboxes. A spec is opaque here, so what scripts need of the spec comes beside it:
--   request.workload  {template, admission (see ADMISSION_FIELDS), fixed, warm, has_own_inputs,
--                     origins (see lib/origin.lua)}
--   request.admission {origins, empty}, to recover the sandbox
--   request.inline    [{name, path, sealed}]; with no `sealed`, the stored value is kept
--   request.replaces  the sandboxes that a schedule deletes to make way for this sandbox

local ADMISSION_FIELDS = { 'millicores', 'mib', 'ttl', 'idle', 'ports', 'public', 'volumes', 'protected' }
-- Inline secrets that a spec has dropped are kept until the container that has them is gone.
local MAX_INLINE_SECRETS = 200
-- Requests in flight are activity and wake the sandbox, so this only bounds the wait for a gateway that is failing.
local IDLE_DRAIN_MS = 15000

Kinds.sandbox = {}

-- The revision that the sandbox is to have, and the template if that revision is new to the sandbox.
local function revision_for(record, request)
  local name = request.workload.template
  if record and record.template and record.template.name == name then return record.template end
  local template = name and Record.find(request.project, 'template', name)
  return template and Pool.revision(template), template
end

function Sandbox.is_protected(record)
  return record.kind == 'sandbox' and not record.hidden and record.terms and record.terms.protected
end

local function admission_of(own, revision)
  local admission = {}
  for _, name in ipairs(ADMISSION_FIELDS) do
    admission[name] = own[name]
    if admission[name] == nil and revision then admission[name] = revision.terms[name] end
  end
  return admission
end

-- A TCP connection carries no token, so only a public sandbox has ports on the gateways.
local function forwarded(admission)
  local ports = {}
  for _, port in ipairs(admission.public and admission.ports or {}) do
    ports[tostring(port.port)] = port.protocol == 'tcp' or nil
  end
  return ports
end

-- Whether the request sets the sandbox going, and so needs CPU and memory from the quota.
local function will_run(request, checked)
  return not checked.metadata_only and Resource.desired(checked.record, request) == 'running'
end

function Kinds.sandbox.has_news(record, request)
  for _, secret in ipairs(request.inline or {}) do
    if Secret.is_new(record, secret.name, secret.sealed) then return true end
  end
end

local function admission_refusal(project, record, admission)
  local code, message, path = Route.port_refusal(project, record, forwarded(admission))
  -- A change of `idle` needs no new container, and so never comes to placement.
  if not code and record and admission.idle then
    code, message, path = Fit.capability_refusal(record, admission.idle.capabilities, 'idle')
  end
  if code then return code, message, path end
  return Volume.growth_refusal(record, admission)
end

-- Why a rollout cannot move the sandbox to this revision.
function Sandbox.revision_refusal(record, revision)
  local admission = admission_of(record.own.terms, revision)
  local code, message = admission_refusal(record.project, record, admission)
  if code or record.desired ~= 'running' then return code, message end
  return Quota.refusal(record.project, record, admission)
end

local function origins_of(request)
  local words = {}
  for i, origin in ipairs(request.workload.origins or {}) do
    words[i] = table.concat({ origin.field, origin.volume or '', origin.target }, ':')
  end
  return words[1] and table.concat(words, ' ')
end

local function volume_refusal(request, checked)
  local record, code, message, path = checked.record, nil, nil, nil
  if request.verb == 'recover' then
    checked.origins, code, message, path = Origin.plan_recovery(record, request.admission)
  elseif not record then
    checked.origins, code, message, path = Origin.resolve(request.project, request.workload.origins, checked.admission)
  elseif request.spec and (origins_of(request) or record.origins) ~= record.origins then
    return 'immutable', 'is only for a new sandbox, and this one exists', request.workload.origins[1].field
  end
  return code, message, path
end

function Kinds.sandbox.validate(request, checked)
  local record = checked.record
  if request.verb == 'delete' and Sandbox.is_protected(record) then
    return 'protected', 'sandbox `' .. record.name .. '` is protected; set `protected: false` first'
  end
  if request.verb == 'pause' and not Timer.is_running(record) and record.state ~= 'paused' then
    return 'not_running', 'sandbox `' .. record.name .. '` is ' .. record.state .. ', so there is nothing to pause'
  end
  if not checked.metadata_only and Fleet.missing(request.fleet) then return Fleet.missing(request.fleet) end
  local stored, count = record and record.inline or {}, 0
  for _ in pairs(stored) do count = count + 1 end
  for _, secret in ipairs(request.inline or {}) do
    if not secret.sealed and not stored[secret.name] then
      return 'secret_missing', 'has no stored value to keep; give `value`', secret.path
    end
    count = count + (stored[secret.name] and 0 or 1)
  end
  if count > MAX_INLINE_SECRETS then
    return 'limit_reached', 'too many of its earlier secrets are still kept; let an update finish first', 'secrets'
  end
  checked.admission = record and record.terms
  if request.spec then
    checked.revision, checked.template = revision_for(record, request)
    if request.workload.template and not checked.revision then
      return 'template_missing', 'there is no template `' .. request.workload.template .. '`', 'template'
    end
    checked.admission = admission_of(request.workload.admission, checked.revision)
  end
  local code, message, path = volume_refusal(request, checked)
  if request.verb == 'pause' and not code then code, message = Fit.capability_refusal(record, { 'pause' }) end
  if request.spec and not code then
    code, message, path = admission_refusal(request.project, record, checked.admission)
  end
  if code then return code, message, path end
  if will_run(request, checked) then
    return Quota.refusal(request.project, record, checked.admission, request.replaces)
  end
end

local function claim_warm(request, checked)
  local member = Pool.claim(checked.template, request.workload, (checked.admission.idle or {}).capabilities)
  if not member then return end
  local is_unnamed = request.target == request.id:gsub('_', '-')
  member.name = is_unnamed and member.name or request.target
  member.warm, member.state, member.active_at = true, nil, now
  Record.reveal(member)
  Volume.reveal(member)
  checked.record = member
  if request.workload.has_own_inputs then
    request.state, member.claimed_in = 'starting', member.generation + 1
  else
    request.state, request.immediate, request.announced = 'ready', true, true
  end
end

function Kinds.sandbox.before(request, checked)
  local record = checked.record
  if not record and checked.template then claim_warm(request, checked) end
  -- A paused sandbox keeps its state for the few milliseconds that resuming takes.
  if record and record.desired == 'paused' and request.state == 'pending' then request.state = nil end
end

-- `record.own` has what the sandbox's own spec says, without its template.
function Sandbox.take_revision(record, revision)
  local admission = admission_of(record.own.terms, revision)
  if admission.ttl ~= (record.terms or {}).ttl then Timer.set_ttl(record, admission.ttl) end
  record.template, record.terms = revision, admission
  record.has_route = record.has_route or admission.ports and true
  Route.hold_ports(record, forwarded(admission))
  record.subscription = record.own.subscription or revision and revision.subscription
  Volume.apply_policies(record)
end

local function take_spec(record, request, checked)
  if checked.template then Pool.copy_revision(checked.template, record) end
  if not checked.revision then call('HDEL', Record.key(record), 'base') end
  if checked.template or not checked.revision then PendingUpdate.finish(record, 'skipped') end
  record.own = { terms = request.workload.admission, subscription = request.subscription }
  Sandbox.take_revision(record, checked.revision)
  if checked.change == 'created' then
    Timer.set_ttl(record, record.terms.ttl)
    record.origins = origins_of(request)
    Origin.apply(record, checked.origins)
  end
  record.dropped = record.inline and {}
  for name in pairs(record.inline or {}) do record.dropped[name] = true end
  for _, secret in ipairs(request.inline or {}) do
    if record.dropped then record.dropped[secret.name] = nil end
    Secret.store(record, secret.name, secret.sealed)
  end
end

function Kinds.sandbox.after(record, request, checked)
  if request.spec then take_spec(record, request, checked) end
  if record.trial and not checked.metadata_only then record.trial.dormant = nil end
  if record.archive and not request.spec and request.verb ~= 'archive' then
    for _, volume in ipairs(Volume.owned(record)) do Snapshot.call_off_archive(volume) end
  end
  if not request.spec then record.archive = request.verb == 'archive' or nil end
  if request.verb == 'recover' then Origin.recover(record, checked.origins) end
  if request.verb == 'delete' then
    PendingUpdate.finish(record, 'skipped')
    -- A pool member is killed at once, so its replacement may have its share of the quota.
    if record.hidden then Quota.charge(record, nil) end
    Route.hold_ports(record, {})
    if record.pool then Pool.discard(record) end
    Fleet.note_deletion(record)
  elseif will_run(request, checked) then
    Quota.raise(record)
  end
  if not request.spec then Route.end_drain(record) end
  if request.cause == 'idle' and request.verb ~= 'delete' then Route.withdraw(record, IDLE_DRAIN_MS) end
  Route.touch(record)
  Timer.touch(record)
end

function Kinds.sandbox.retried(record)
  if record.trial then record.trial.dormant = nil end
end

function Kinds.sandbox.demand(record)
  return record.terms
end

local function is_asleep(record)
  return record.cause == 'idle' and not record.parked
end

function Kinds.sandbox.repeated(record, verb)
  -- Whoever wakes a sandbox that is already awake is about to use it.
  if verb == 'start' or verb == 'resume' then Timer.touch(record) end
  -- A user has now asked for the stop, pause or archive too, so no request wakes the sandbox.
  if (verb == 'stop' or verb == 'pause' or verb == 'archive') and record.cause then
    record.cause = nil
    Record.save(record)
    Route.touch(record)
    Queue.wake(record)
  end
end

function Kinds.sandbox.used(record)
  if not is_asleep(record) then
    Timer.touch(record)
    return true
  end
  local request = {
    project = record.project, kind = 'sandbox', target = record.id, verb = 'resume', state = 'pending',
    job_id = Record.new_id('job', record.ref), max_attempts = Job.DEFAULT_ATTEMPTS,
  }
  local checked = Resource.check(request)
  if checked.refused then return false, checked.refused end
  local _, job = Resource.apply(request, checked)
  job.wakes = true
  Record.save(job)
  return true
end

function Kinds.sandbox.wake_for_call(record, wanted)
  if record.desired == 'deleted' then return false end
  -- A download can read a container that is paused or stopped.
  local is_readable = record.state == 'paused' or record.state == 'stopped' and not PendingVolumes.is_leaving(record)
  if is_asleep(record) and (wanted.wakes or not is_readable) then return Kinds.sandbox.used(record) end
  return (Job.unfinished(record) or {}).wakes
end

function Kinds.sandbox.route(record)
  local is_wanted = record.desired == 'running' or record.parked
  local is_up = is_wanted and Timer.is_running(record)
  local is_coming = record.desired == 'running' and not record.parked and record.state ~= 'lost'
    or record.state == 'starting'
  return {
    standing = is_asleep(record) and 'asleep' or (is_up or is_coming) and 'open' or 'closed',
    backends = is_up and unless_empty({ Route.backend(record) }) or nil,
    access = record.terms.public and 'public' or 'token',
    ports = record.terms.ports, tokens = unless_empty(Record.parts(record, 'token')),
  }
end

function Kinds.sandbox.observed(record, previous)
  if record.pool then return Pool.withdraw(record) end
  record.idle_check = nil
  if Timer.is_running({ state = previous }) then Timer.arm(record) else Timer.touch(record) end
end

function Kinds.sandbox.settled(record, outcome)
  if record.desired == 'deleted' then return end
  if outcome == 'done' then Quota.settle(record) end
  if outcome == 'done' and record.dropped and record.desired == 'running' and not record.parked then
    Secret.erase(record, record.dropped)
    record.dropped = nil
  end
  if record.pool then Pool.review(record, outcome) end
  if record.trial then PendingUpdate.review(record, outcome) end
end

function Kinds.sandbox.buried(record)
  Quota.charge(record, nil)
  if record.inline then Secret.erase_all(record) end
  Volume.delete_all(record)
end

-- Requests on sandboxes. A spec is opaque here, so what scripts need of one comes beside it:
--   request.workload  {template, terms {millicores, mib, ttl, idle}, fixed, warm, brings}
--   request.inline    [{name, path, sealed}]; with no `sealed`, the stored value is kept
--   request.replaces  the sandboxes that a schedule deletes to make way for it

local TERMS = { 'millicores', 'mib', 'ttl', 'idle' }
-- Those that a spec has dropped are kept until the container that has them is gone.
local MAX_INLINE_SECRETS = 200

Kinds.sandbox = {}

-- The revision that the sandbox is to have, and the template if that revision is new to it.
local function revision_for(record, request)
  local name = request.workload.template
  if record and record.template and record.template.name == name then return record.template end
  local template = name and Record.find(request.project, 'template', name)
  return template and Pool.revision(template), template
end

local function terms_of(request, revision)
  local terms = {}
  for _, name in ipairs(TERMS) do
    terms[name] = request.workload.terms[name] or revision and revision.terms[name]
  end
  return terms
end

-- Whether the request sets it going, and so needs CPU and memory from the quota.
local function will_run(request, checked)
  return not checked.cosmetic and Resource.desired(checked.record, request) == 'running'
end

function Kinds.sandbox.has_news(record, request)
  for _, secret in ipairs(request.inline or {}) do
    if Secret.is_new(record, secret.name, secret.sealed) then return true end
  end
end

function Kinds.sandbox.object(request, checked)
  local record = checked.record
  if request.verb == 'pause' and not Timer.is_running(record) and record.state ~= 'paused' then
    return 'not_running', 'sandbox `' .. record.name .. '` is ' .. record.state .. ', so there is nothing to pause'
  end
  if not checked.cosmetic and Fleet.missing(request.fleet) then return Fleet.missing(request.fleet) end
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
  checked.terms = record and record.terms
  if request.spec then
    checked.revision, checked.template = revision_for(record, request)
    if request.workload.template and not checked.revision then
      return 'template_missing', 'there is no template `' .. request.workload.template .. '`', 'template'
    end
    checked.terms = terms_of(request, checked.revision)
  end
  if will_run(request, checked) then
    return Quota.objection(request.project, record, checked.terms, request.replaces)
  end
end

local function claim_warm(request, checked)
  local member = Pool.claim(checked.template, request.workload)
  if not member then return end
  local is_unnamed = request.target == request.id:gsub('_', '-')
  member.name = is_unnamed and member.name or request.target
  member.warm, member.state, member.active_at = true, nil, now
  Record.reveal(member)
  Volume.reveal(member)
  checked.record = member
  if request.workload.brings then
    request.state, member.claimed_in = 'starting', member.generation + 1
  else
    request.state, request.immediate, request.announced = 'ready', true, true
  end
end

function Kinds.sandbox.before(request, checked)
  local record = checked.record
  if not record and checked.template then claim_warm(request, checked) end
  -- It stays as it is for the few milliseconds that this takes.
  if record and record.desired == 'paused' and request.state == 'pending' then request.state = nil end
end

local function take_spec(record, request, checked)
  local revision, ttl = checked.revision, checked.terms.ttl
  if checked.template then Pool.copy_revision(checked.template, record) end
  if not revision then call('HDEL', Record.key(record), 'base') end
  if checked.change == 'created' or ttl ~= (record.terms or {}).ttl then Timer.set_ttl(record, ttl) end
  record.template, record.terms = revision, checked.terms
  record.subscription = record.subscription or revision and revision.subscription
  record.dropped = record.inline and {}
  for name in pairs(record.inline or {}) do record.dropped[name] = true end
  for _, secret in ipairs(request.inline or {}) do
    if record.dropped then record.dropped[secret.name] = nil end
    Secret.store(record, secret.name, secret.sealed)
  end
end

function Kinds.sandbox.after(record, request, checked)
  if request.spec then take_spec(record, request, checked) end
  if request.verb == 'delete' then
    Quota.charge(record, nil)
    Pool.leave(record)
    Fleet.note_deletion(record)
  elseif will_run(request, checked) then
    Quota.raise(record)
  end
  Timer.touch(record)
end

-- Whoever wakes a sandbox that is already awake is about to use it.
function Kinds.sandbox.repeated(record, verb)
  if verb == 'start' or verb == 'resume' then Timer.touch(record) end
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
end

function Kinds.sandbox.buried(record)
  if record.inline then Secret.erase_all(record) end
  Volume.delete_all(record)
end

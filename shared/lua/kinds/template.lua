-- Requests on templates. `request.hashed_part` is what sandboxes are made from; each new value of it is a revision.

local MAX_TEMPLATES, REVISIONS_KEPT = 100, 10

Kinds.template = {}

function Kinds.template.validate(request, checked)
  if not checked.record and call('ZCARD', Record.index(request.project, 'template')) >= MAX_TEMPLATES then
    return 'limit_reached', 'a project may have ' .. MAX_TEMPLATES .. ' templates'
  end
  return Fleet.missing(request.fleet)
end

-- What a sandbox keeps of the revision with this number, and that revision's spec.
function Template.revision(template, number)
  if number == template.revision then return Pool.revision(template), call('HGET', Record.key(template), 'base') end
  return Record.part(template, 'revision', number), call('HGET', Record.key(template), 'base:' .. number)
end

-- Keeps the revision that is about to be replaced, so that a rollout can go back to it.
local function keep_revision(template)
  local revision, base = Template.revision(template, template.revision)
  revision.id = template.revision
  Record.save_part(template, 'revision', revision)
  call('HSET', Record.key(template), 'base:' .. revision.id, base)
  for _, part in ipairs({ 'revision', 'base' }) do Record.erase_part(template, part, revision.id - REVISIONS_KEPT) end
end

local function revise(template, request)
  local workload = request.workload
  if template.fixed and template.fixed.image ~= workload.fixed.image then template.image = nil end
  template.revision, template.terms, template.fixed = (template.revision or 0) + 1, workload.admission, workload.fixed
  template.secrets = {}
  for _, secret in ipairs(request.secrets) do template.secrets[secret.name] = true end
  call('HSET', Record.key(template), 'base', request.hashed_part)
end

function Kinds.template.after(template, request, checked)
  if request.spec and not checked.metadata_only and template.revision then keep_revision(template) end
  if request.spec then
    -- A template's subscription is for its sandboxes' events, and not for the template's own.
    template.offers, template.subscription = template.subscription, nil
    template.pool_max, template.recheck_at = request.workload.pool_max, now
  end
  local is_deleted = request.verb == 'delete'
  call(is_deleted and 'SREM' or 'SADD', key('templates'), template.ref)
  call((is_deleted or template.pool_max == 0) and 'SREM' or 'SADD', key('pools', template.project), template.ref)
  if request.spec and not checked.metadata_only then revise(template, request) end
  if not checked.metadata_only then Pool.flush(template) end
  Queue.interrupt(template)
end

-- Applying a template again is how a user says that its image's tag may have moved.
function Kinds.template.repeated(template)
  template.recheck_at = now
  Record.save(template)
  Queue.wake(template)
end

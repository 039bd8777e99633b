-- Requests on projects and their keys.
--   request.limits      a project's {quota {sandboxes, millicores, mib}, stored (MiB), rate {requests, per}}
--   request.credential  a key's {digest, scope}

local MAX_KEYS = 200
local CONTENTS = { 'sandbox', 'service', 'flow', 'template', 'volume', 'snapshot', 'secret', 'webhook', 'schedule' }

Kinds.project, Kinds.key = {}, {}

local function count(project, kind)
  return call('ZCARD', Record.index(project, kind))
end

function Kinds.project.validate(request, checked)
  local name = checked.record and checked.record.name or request.target
  if name == DEFAULT_PROJECT then return end
  -- A new tenant must not inherit the history of an old tenant of the same name.
  local has_history = count(name, 'job') + count(name, 'delivery') > 0
  if not checked.record and has_history then
    return 'name_taken', 'the jobs of a deleted project `' .. name .. '` are still kept; choose another name'
  end
  for _, kind in ipairs(request.verb == 'delete' and CONTENTS or {}) do
    if count(name, kind) > 0 then
      return 'project_not_empty', 'project `' .. name .. '` still has a ' .. kind .. '; delete that first'
    end
  end
end

function Kinds.project.after(project, request, checked)
  project.limits = request.limits
  Pool.wake_all(project.name)
  if project.name == DEFAULT_PROJECT then return end
  if checked.change == 'created' then
    call('DEL', (Event.project_stream(project.name)), key('usage', project.name), key('expiring', project.name))
    Usage.erase(project.name)
  end
  if request.verb ~= 'delete' then return end
  for _, ref in ipairs(call('ZRANGE', Record.index(project.name, 'key'), 0, -1)) do
    local revoke = { kind = 'key', verb = 'delete', state = 'deleted', immediate = true }
    revoke.job_id = Record.new_id('job', ref)
    Resource.apply(revoke, { record = Record.get(ref), change = 'updated' })
  end
end

function Kinds.project.erased(project)
  if project.name == DEFAULT_PROJECT or Record.find(SYSTEM, 'project', project.name) then return end
  call('DEL', key('usage', project.name), key('usage', project.name, 'pooled'), key('expiring', project.name))
  call('DEL', (Event.project_stream(project.name)))
end

-- An operator may revoke the key of any project by its id.
function Kinds.key.find(request)
  return request.operator and Record.get(call('HGET', key('key_ids'), request.target)) or nil
end

function Kinds.key.validate(request, checked)
  local record, project = checked.record, request.project
  if record and record.credential.scope == 'operator' and not request.operator then
    return 'forbidden', 'only an operator may revoke an operator\'s key'
  elseif not record and project ~= DEFAULT_PROJECT and not Record.find(SYSTEM, 'project', project) then
    return 'project_missing', 'there is no project `' .. project .. '`', 'project'
  elseif not record and count(project, 'key') >= MAX_KEYS then
    return 'limit_reached', 'a project may have ' .. MAX_KEYS .. ' keys'
  end
end

function Kinds.key.after(record, request)
  if request.verb == 'delete' then
    call('HDEL', key('keys'), record.credential.digest)
    call('HDEL', key('key_ids'), record.id)
  else
    record.credential = request.credential
    call('HSET', key('keys'), record.credential.digest, record.id)
    call('HSET', key('key_ids'), record.id, record.ref)
  end
end

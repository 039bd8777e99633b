-- Rollouts. `request.admission` is {template, revision, selector}. A rollout's `progress` is counted by the scripts
-- that change its sandboxes. The sandboxes that it has yet to come to are in the lists `rollout:REF:awake` and
-- `:asleep`.

local ENDED = { succeeded = true, failed = true, cancelled = true }

Kinds.rollout = {}

function Rollout.list(rollout, which)
  return key('rollout', rollout.ref, which)
end

function Rollout.count(rollout, what, change)
  rollout.progress[what], rollout.updated_at = (rollout.progress[what] or 0) + change, now
  Record.save(rollout)
  if what == 'updating' and change < 0 and not ENDED[rollout.state] then Queue.wake(rollout) end
end

function Kinds.rollout.validate(request)
  local admission = request.admission
  local template = Record.find(request.project, 'template', admission.template)
  if not template or template.desired == 'deleted' then
    return 'not_found', Record.absence('template', admission.template)
  elseif admission.revision and not Template.revision(template, admission.revision) then
    local why = 'template `' .. template.name .. '` keeps no revision ' .. admission.revision .. '; its newest is '
    return 'revision_missing', why .. template.revision, 'revision'
  end
  local other = Record.get(template.rollout)
  local job = other and Job.unfinished(other)
  if job then return 'overlap', 'a rollout of this template is still going; wait for it, or cancel ' .. job.id end
end

function Kinds.rollout.after(rollout, request)
  local template = Record.find(request.project, 'template', request.admission.template)
  Record.set_owner(rollout, Record.pointer(template))
  rollout.revision, rollout.selector = request.admission.revision or template.revision, request.admission.selector
  rollout.progress, template.rollout = {}, rollout.ref
  Record.save(template)
end

function Kinds.rollout.settled(rollout, outcome)
  if outcome ~= 'done' then return end
  call('DEL', Rollout.list(rollout, 'awake'), Rollout.list(rollout, 'asleep'))
  call('HDEL', Record.key(rollout), 'target_base')
  Record.retire(rollout.ref)
  Record.retire(rollout.job)
end

function Kinds.rollout.erased(rollout)
  local names = key('names', rollout.project, 'rollout')
  if call('HGET', names, rollout.name) == rollout.id then call('HDEL', names, rollout.name) end
end

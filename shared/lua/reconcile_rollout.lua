-- Takes one step of a rollout, as its planner asks, and describes the rollout.
-- In:  lease, changes, step: look, list (the next of its sandboxes), defer (the next sleeping ones), {admit = count}
-- Out: {target = missing | unresolved | resolved, is_listed, awake, asleep, progress, last_failure}

local BATCH, UPDATED_AT_ONCE = 100, 12

local rollout, refusal = Holder.fence()
if not rollout then return refusal end

Holder.apply_changes(rollout)

local awake, asleep = Rollout.list(rollout, 'awake'), Rollout.list(rollout, 'asleep')

-- The newest revision's image tag may have just moved, so the rollout waits until the tag has been looked up.
local function resolve()
  local template = Record.get(rollout.resource.ref)
  if not template or template.desired == 'deleted' then return 'missing' end
  local revision, base = Template.revision(template, rollout.revision)
  if not revision then return 'missing' end
  local is_looked_up = template.image and template.image.checked_at >= template.recheck_at
  if rollout.revision == template.revision and not is_looked_up then return 'unresolved' end
  rollout.target = revision
  call('HSET', Record.key(rollout), 'target_base', base)
  Record.save(rollout)
  return 'resolved'
end

local function is_chosen(sandbox)
  if not sandbox or sandbox.desired == 'deleted' or (sandbox.template or {}).name ~= rollout.target.name then
    return false
  end
  for name, value in pairs(rollout.selector) do
    if sandbox.labels[name] ~= value then return false end
  end
  -- A template that is deleted and made again counts its revisions from 1, so the specs are compared too.
  return sandbox.template.revision ~= rollout.revision or sandbox.template.digest ~= rollout.target.digest
    or call('HGET', Record.key(sandbox), 'base') ~= call('HGET', Record.key(rollout), 'target_base')
end

local function is_awake(sandbox)
  return Timer.is_running(sandbox) and sandbox.desired == 'running' and not sandbox.parked
    and not Job.unfinished(sandbox)
end

local function list()
  local name, value = next(rollout.selector)
  local index = name and Record.index(rollout.project, 'sandbox', 'label', name .. '=' .. value)
    or Record.index(rollout.project, 'sandbox')
  local page = call('ZRANGEBYSCORE', index, (rollout.cursor or 0) + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, BATCH)
  for i = 1, #page, 2 do
    if is_chosen(Record.get(page[i])) then
      call('RPUSH', awake, page[i])
      Rollout.count(rollout, 'total', 1)
    end
    rollout.cursor = tonumber(page[i + 1])
  end
  rollout.is_listed = #page < 2 * BATCH
  Record.save(rollout)
end

-- Takes the next sandbox from the awake or the asleep list, and has it updated if it belongs in that list. Returns nil
-- at the list's end, or if the update is refused.
local function take(from_awake)
  local ref = call('LPOP', from_awake and awake or asleep)
  if not ref then return nil end
  local sandbox = Record.get(ref)
  if not is_chosen(sandbox) then
    Rollout.count(rollout, 'skipped', 1)
  elseif is_awake(sandbox) ~= from_awake then
    call('RPUSH', from_awake and asleep or awake, ref)
  else
    local code, message = Sandbox.revision_refusal(sandbox, rollout.target)
    if code then
      PendingUpdate.note_failure(rollout, sandbox, { code = code, message = message })
      return nil
    end
    Rollout.count(rollout, from_awake and 'updating' or 'deferred', 1)
    PendingUpdate.begin(sandbox, rollout, from_awake)
    return true
  end
  return false
end

local target = rollout.target and 'resolved' or resolve()
if args.step == 'list' then
  list()
elseif args.step ~= 'look' then
  local wanted = args.step == 'defer' and UPDATED_AT_ONCE or math.min(args.step.admit, UPDATED_AT_ONCE)
  for _ = 1, BATCH do
    local is_taken = take(args.step ~= 'defer')
    wanted = wanted - (is_taken and 1 or 0)
    if is_taken == nil or wanted == 0 then break end
  end
end

return reply({
  target = target, is_listed = rollout.is_listed == true, progress = rollout.progress,
  awake = call('LLEN', awake), asleep = call('LLEN', asleep),
  last_failure = rollout.casualties and rollout.casualties[1],
})

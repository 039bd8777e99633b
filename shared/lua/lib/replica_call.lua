-- Which of a service's containers a call is for, and the last log lines of containers that have been removed. A service
-- keeps the logs of each index's last replica in `last_logs:INDEX:TASK`, and the part `last_replica:INDEX` says whose
-- they are.

local function logs_field(index, task)
  return table.concat({ 'last_logs', index, task }, ':')
end

-- Tasks are removed in the reverse of the order that they start in, and only those that ran have logs. So the first
-- logs to be kept are those of the main task, or else of the init task that failed.
function Replica.keep_logs(replica, task, logs)
  local service = Replica.service(replica)
  local last = Record.part(service, 'last_replica', replica.index)
  if not last or last.replica ~= replica.id then
    for _, other in ipairs(replica.tasks) do call('HDEL', Record.key(service), logs_field(replica.index, other)) end
    last = { id = replica.index, replica = replica.id, revision = replica.revision, tasks = replica.tasks, task = task }
    Record.save_part(service, 'last_replica', last)
  end
  call('HSET', Record.key(service), logs_field(replica.index, task), logs)
end

-- Without an index, this chooses the serving replica with the lowest index.
function Replica.choose(service, index, revision)
  local best, best_rank
  for _, replica in ipairs(Replica.all(service)) do
    local standing = Replica.is_serving(replica) and 0 or replica.desired ~= 'deleted' and 1 or 2
    local rank = standing * 1000 + replica.index
    local matches = (index or replica.index) == replica.index and (revision or replica.revision) == replica.revision
    if matches and rank <= (best_rank or rank) then best, best_rank = replica, rank end
  end
  return best
end

local function choose_removed(service, index, revision)
  local best
  for _, last in ipairs(Record.parts(service, 'last_replica')) do
    local matches = (index or last.id) == last.id and (revision or last.revision) == last.revision
    if matches and (not best or last.id < best.id) then best = last end
  end
  return best
end

local function unknown_task(tasks, task)
  for _, known in ipairs(tasks) do
    if known == task then return nil end
  end
  return refuse('not_found', 'there is no task `' .. task .. '`; there are: ' .. table.concat(tasks, ', '))
end

local function absence(service, wanted)
  local which = 'service `' .. service.name .. '` has no replica' .. (wanted.replica and ' ' .. wanted.replica or '')
  if wanted.revision then
    local kept = wanted.needs == 'logs' and ' whose logs are kept; only those of each index\'s last are' or ''
    return refuse('not_found', which .. ' of revision ' .. wanted.revision .. kept)
  end
  if wanted.replica then return refuse('not_found', which) end
  return refuse('not_running', which .. ': it is ' .. service.state .. '; start it')
end

local function kept_logs(service, live, wanted)
  local index = wanted.replica or not wanted.revision and (live and live.index or 0) or nil
  local last = choose_removed(service, index, wanted.revision)
  if not last and wanted.revision then return nil, absence(service, wanted) end
  local tasks = (last or live or Service.revision(service, service.revision) or {}).tasks or { 'main' }
  local task = wanted.task or last and last.task or tasks[#tasks]
  local logs = call('HGET', Record.key(service), logs_field(last and last.id or index, task))
  if not (logs or last or live) and wanted.replica then return nil, absence(service, wanted) end
  local source = last and { replica = last.id, revision = last.revision, task = task }
  return { kept = logs or '{}', source = source }, unknown_task(tasks, task)
end

-- `wanted` is {replica (an index), revision, task, needs, previous}. Answers with {replica, source}, or with
-- {kept, source} for the logs of a replica that is gone; and with a refusal, if there is one.
-- `source` is {replica (its index), revision, task}.
function Replica.for_call(service, wanted)
  local live = Replica.choose(service, wanted.replica, wanted.revision)
  if wanted.needs == 'logs' and (wanted.previous or not live) then return kept_logs(service, live, wanted) end
  if not live then return nil, absence(service, wanted) end
  local source = { replica = live.index, revision = live.revision, task = wanted.task or live.tasks[#live.tasks] }
  local found = { replica = live, source = source }
  if wanted.needs == 'logs' and not Record.parts(live, 'allocation')[1] then
    -- The replica's containers have yet to be made, or have just been removed.
    local last = choose_removed(service, live.index)
    if last and last.replica == live.id then return kept_logs(service, live, wanted) end
    found = { kept = '{}', source = source }
  end
  return found, unknown_task(live.tasks, source.task)
end

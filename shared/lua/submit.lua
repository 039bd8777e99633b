-- Stores what a user wants of a resource, with a job for it, and marks the resource due.
-- In:  project, kind, target (id or name), verb (post put stop start restart delete), state (to show
--      until a sidecar looks), id, spec, labels (for post and put), job_id, max_attempts, if_match,
--      dry_run, watch, idempotency
-- Out: {change = created | updated | unchanged, snapshot}

local repeated = not args.dry_run and Idempotency.repeated()
if repeated then return repeated end

local verb = args.verb
local record = Record.find(args.project, args.kind, args.target)
local may_create = args.spec and not args.target:find('_', 1, true)

if record and record.desired == 'deleted' and verb ~= 'delete' then
  return refuse('deleted', args.kind .. ' `' .. args.target .. '` has been deleted')
elseif record and verb == 'post' then
  return refuse('name_taken', 'a ' .. args.kind .. ' called `' .. args.target .. '` already exists')
elseif record and record.v > FORMAT then
  return refuse('newer_format', 'a later release of Davit wrote this ' .. args.kind .. '; upgrade the API')
elseif not record and not may_create then
  return Record.not_found(args.kind, args.target)
elseif args.if_match and args.if_match ~= (record and record.generation or 0) then
  local actual = record and 'the generation is ' .. record.generation or 'it does not exist'
  return refuse('generation_mismatch', 'If-Match is ' .. args.if_match .. ', but ' .. actual)
end

local DESIRED = { stop = 'stopped', start = 'running', restart = 'running', delete = 'deleted' }

local function is_unchanged()
  if verb == 'put' then return call('HGET', Record.key(record), 'spec') == args.spec end
  return verb ~= 'restart' and record.desired == DESIRED[verb] and not record.parked
end

local change = not record and 'created' or is_unchanged() and 'unchanged' or 'updated'
if args.dry_run then return reply({ change = change }) end
if change == 'unchanged' then return Idempotency.answer(record, Record.get(record.job), change) end

local names = key('names', args.project, args.kind)
local action = verb
if not record then
  action = 'create'
  record = Record.create(args.project, args.kind, args.id, { name = args.target, generation = 0, desired = 'running' })
  call('HSET', names, record.name, record.id)
elseif verb == 'put' then
  action = 'update'
end

if args.spec then
  call('HSET', Record.key(record), 'spec', args.spec)
  Record.set_labels(record, args.labels)
else
  record.desired = DESIRED[verb]
end
if verb == 'restart' then record.restart_generation = record.generation + 1 end
if verb == 'delete' then call('HDEL', names, record.name) end

-- An update leaves the state alone, unless it is a second chance for something that failed.
local keeps_state = action == 'update' and not (record.parked and record.desired == 'running')
record.error = nil
if not keeps_state then Record.set_state(record, args.state) end

local job = Job.begin(record, args.job_id, action, args.max_attempts)
if record.kind == 'node' then Node.offer_room(record) end
return Idempotency.answer(record, job, change)

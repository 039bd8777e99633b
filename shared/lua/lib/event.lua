-- Events. Each goes to its project's stream and to its resource's own, and to the webhooks that ask
-- for it, all in the script that made the change.

local PROJECT_EVENTS, RESOURCE_EVENTS = 10000, 100
local SILENT_KINDS = { task = true, delivery = true, replica = true }
local NEVER_DELIVERED = { ['job.queued'] = true, ['job.running'] = true }

local noted, start = {}, nil

-- The key of a project's stream of events, and about how many events it keeps.
function Event.project_stream(project)
  return key('events', project), PROJECT_EVENTS
end

function Event.resource_stream(record)
  return key('events', record.ref), RESOURCE_EVENTS
end

-- The event is written when the script replies, by which time the record has its error and its job.
function Event.note(subject, what, previous_state, reason)
  if SILENT_KINDS[subject.kind] or subject.immediate or subject.hidden then return end
  noted[#noted + 1] = {
    subject = subject, what = what, state = subject.state, previous_state = previous_state, reason = reason,
  }
end

-- `filter` is {types, labels}. A type is exact, `kind.*` or `*`.
function Event.matches(event, filter)
  for name, value in pairs(filter.labels or {}) do
    if event.labels[name] ~= value then return false end
  end
  for _, pattern in ipairs(filter.types or {}) do
    if pattern == '*' or pattern == event.type or pattern == event.type:match('^[^.]+') .. '.*' then return true end
  end
  return not (filter.types and filter.types[1])
end

local function queue_delivery(owner, event, json)
  local id = 'dlv_' .. redis.sha1hex(event.id .. owner.ref):sub(1, 20)
  local delivery = Record.create(owner.project, 'delivery', id, {
    name = event.type, resource = Record.pointer(owner), generation = 1, desired = 'running', tried_since = now,
  })
  Record.set_state(delivery, 'pending')
  call('HSET', Record.key(delivery), 'spec', json)
  Budget.measure(delivery)
  Queue.schedule(delivery, now)
end

-- `webhooks` caches the refs of each project's webhooks.
local function deliver(record, event, json, webhooks)
  if NEVER_DELIVERED[event.type] then return end
  if record.subscription and record.kind ~= 'webhook' and Event.matches(event, record.subscription) then
    queue_delivery(record, event, json)
  end
  webhooks[record.project] = webhooks[record.project] or call('SMEMBERS', key('webhooks', record.project))
  for _, ref in ipairs(webhooks[record.project]) do
    local webhook = Record.get(ref)
    if webhook ~= record and Event.matches(event, webhook.subscription) then queue_delivery(webhook, event, json) end
  end
end

-- Event ids rise across all streams, even if the clock steps back, so one cursor serves several streams.
function Event.latest_id()
  local latest = call('HMGET', META, 'event_time', 'sequence')
  return (latest[1] or '0') .. '-' .. (latest[2] or '0')
end

local function id_start()
  local latest = tonumber(call('HGET', META, 'event_time')) or 0
  if now > latest then call('HSET', META, 'event_time', now) end
  return math.max(now, latest) .. '-'
end

local function describe(note, id)
  local subject = note.subject
  local record = subject.kind == 'job' and Record.get(subject.resource.ref) or subject
  local job = subject.kind == 'job' and subject or Record.get(record.job)
  local failure = subject.error
  record.event_sequence = (record.event_sequence or 0) + 1
  Record.save(record)
  return record, {
    id = id,
    type = subject.kind .. '.' .. note.what,
    at = now,
    resource = { kind = record.kind, id = record.id, name = record.name },
    sequence = record.event_sequence,
    generation = record.generation,
    actor = args.actor or 'system',
    labels = record.labels or {},
    state = note.state,
    previous_state = note.previous_state,
    job = job and (job.finished_at or now) == now and { id = job.id, action = job.action } or nil,
    -- The error leaves out the container's output, which is not for every receiver.
    error = failure and { phase = failure.phase, code = failure.code, message = failure.message,
      exit_code = failure.exit_code },
    results = subject == record and args.changes and args.changes.results or nil,
    reason = note.reason or subject == record and (args.changes and args.changes.reason or record.cause) or nil,
  }
end

function Event.discard()
  noted = {}
end

function Event.flush()
  if not noted[1] then return end
  start = start or id_start()
  local sequence, webhooks = call('HINCRBY', META, 'sequence', #noted) - #noted, {}
  for i, note in ipairs(noted) do
    local record, event = describe(note, start .. sequence + i)
    local json = cjson.encode(event)
    local stream, cap = Event.project_stream(record.project)
    call('XADD', stream, 'MAXLEN', '~', cap, event.id, 'event', json)
    stream, cap = Event.resource_stream(record)
    call('XADD', stream, 'MAXLEN', cap, event.id, 'event', json)
    Budget.count_events(record, math.min(record.event_sequence, cap) * #json)
    deliver(record, event, json, webhooks)
  end
  noted = {}
end

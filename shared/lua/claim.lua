-- Frees expired leases and fires timers, then leases the resources that are due, oldest first.
-- In:  sidecar (its description, as opaque text), token (random), lease_ms, limits (by lane), tasks
--      (names; due when the sidecar is first seen), installation (random; used if there is none yet)
-- Out: {installation, now, claims, next_due (of the lanes that have a limit above 0)}

local SIDECAR_GONE_MS = 20000
-- More timers are fired only if the caller can take the work that they make. The rest show in `next_due`.
local TIMERS_FIRED = 8

local installation = call('HGET', META, 'installation')
if not installation then
  installation = args.installation
  call('HSET', META, 'installation', installation, 'format', FORMAT)
end

call('ZREMRANGEBYSCORE', key('sidecars'), '-inf', now - SIDECAR_GONE_MS)
if call('ZADD', key('sidecars'), now, args.sidecar) == 1 then
  for _, name in ipairs(args.tasks) do
    local task = Queue.task(name)
    if not task.lease then Queue.schedule(task, now) end
  end
end

Queue.free_expired_leases()
if call('ZCOUNT', key('timers'), '-inf', now) > 0 then Timer.fire_due(math.max(args.limits.resources, TIMERS_FIRED)) end
if call('ZCOUNT', key('execs'), '-inf', now) > 0 then Call.notify(key('calls', 'bell')) end

local claims = {}

local function lease(record)
  local token = args.token .. '.' .. #claims
  record.lease = { token = token, sidecar = args.sidecar }
  Record.save(record)
  call('ZADD', key('leases'), now + args.lease_ms, record.ref)
  local job = Job.unfinished(record)
  if job then
    job.attempts, job.started_at = job.failures + 1, job.started_at or now
    Record.set_state(job, 'running')
  end
  local groups, nodes = Record.parts(record, 'group'), {}
  for _, group in ipairs(groups) do
    local node = Node.get(group.node.id)
    group.condition, nodes[node.id] = Node.condition(node), Node.connection_info(node)
  end
  return {
    lease = { ref = record.ref, token = token, generation = assert(tonumber(record.generation)) },
    format = assert(tonumber(record.v)),
    contents = {
      view = Record.view(record),
      nodes = nodes,
      groups = unless_empty(groups),
      allocations = unless_empty(Record.parts(record, 'allocation')),
    },
  }
end

local next_due

local function consider_first_of(set)
  local first = tonumber(call('ZRANGE', set, 0, 0, 'WITHSCORES')[2])
  if first and first < (next_due or math.huge) then next_due = first end
end

local function claim_from(lane, limit)
  if limit == 0 then return end
  local due = call('ZRANGEBYSCORE', lane, '-inf', now, 'LIMIT', 0, limit)
  for _, ref in ipairs(due) do
    call('ZREM', lane, ref)
    local claim
    local is_sound = in_isolation(ref, function()
      local record = Record.get(ref)
      if record and not (record.held_by and Snapshot.keeps_waiting(record)) then claim = lease(record) end
    end)
    if is_sound then
      claims[#claims + 1] = claim
    else
      call('ZREM', key('leases'), ref)
      call('ZADD', lane, now + DAMAGED_RETRY_MS, ref)
    end
  end
  consider_first_of(lane)
end

claim_from(Queue.lane(), args.limits.resources)
claim_from(Queue.lane('task'), args.limits.tasks)
claim_from(Queue.lane('delivery'), args.limits.deliveries)
consider_first_of(key('leases'))
consider_first_of(key('timers'))
return reply({ installation = installation, now = now, claims = unless_empty(claims), next_due = next_due })

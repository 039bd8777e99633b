-- Warm pools. A member is a hidden sandbox whose `pool` is its template's ref. It is in `members:REF` until it
-- is claimed or discarded, and in `warm:REF`, by when it became ready, while it can be claimed.

local MEMBERS_TRIED, NODES_TRIED, QUEUES_CONSIDERED = 20, 20, 100
local DEMAND_KEPT_MS = 60 * 1000
local FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 1000, 5 * 60 * 1000
local DOUBTFUL_KEPT_MS = 24 * 60 * 60 * 1000

function Pool.templates(project)
  local templates = {}
  for i, ref in ipairs(call('SMEMBERS', key('pools', project))) do templates[i] = Record.get(ref) end
  return templates
end

function Pool.wake_all(project)
  for _, template in ipairs(Pool.templates(project)) do Queue.wake(template) end
end

-- What a sandbox keeps of its template, beside a copy of the spec.
function Pool.revision(template)
  return {
    name = template.name, revision = template.revision, digest = template.image and template.image.digest,
    terms = template.terms, subscription = template.offers,
  }
end

function Pool.copy_revision(template, sandbox)
  call('HSET', Record.key(sandbox), 'base', call('HGET', Record.key(template), 'base'))
end

function Pool.summary(template)
  local members = key('members', template.ref)
  local ready = call('ZCARD', key('warm', template.ref))
  local newest = Record.get(call('ZRANGE', members, -1, -1)[1])
  return {
    ready = ready, starting = call('ZCARD', members) - ready,
    waiting_for = newest and newest.waiting_for, outlook = newest and WaitQueue.outlook(newest),
  }
end

function Pool.add(template, spec)
  local id = Record.new_id('sbx', template.ref)
  -- A member's first job has generation 0, so that a claim's has 1, as for any new sandbox.
  local member = Record.create(template.project, 'sandbox', id, {
    name = id:gsub('_', '-'), hidden = true, pool = template.ref, generation = -1, desired = 'running',
    template = Pool.revision(template), terms = template.terms, history = Record.replication_id(),
  })
  call('HSET', Record.key(member), 'spec', spec)
  Pool.copy_revision(template, member)
  Record.set_state(member, 'pending')
  Job.begin(member, 'create', { job_id = Record.new_id('job', id), max_attempts = Job.DEFAULT_ATTEMPTS })
  call('ZADD', key('members', template.ref), member.sequence, member.ref)
  Quota.raise(member)
  Queue.wake(member)
end

function Pool.withdraw(member)
  call('ZREM', key('warm', member.pool), member.ref)
end

function Pool.leave(member)
  Pool.withdraw(member)
  call('ZREM', key('members', member.pool), member.ref)
  local template = Record.get(member.pool)
  if template and template.desired ~= 'deleted' then Queue.wake(template) end
  member.pool, member.history = nil, nil
end

-- A doubtful member may have been claimed and used, so its volumes are listed and outlast it.
function Pool.discard(member)
  if Record.is_doubtful(member) then
    Volume.reveal(member)
    for _, volume in ipairs(Volume.owned(member)) do
      volume.made = true
      Volume.set_policy(volume, { retain = DOUBTFUL_KEPT_MS })
    end
  end
  Pool.leave(member)
end

-- Deletes all of a template's members, which no longer match the template.
function Pool.flush(template)
  template.setbacks, template.retry_at, template.error = nil, nil, nil
  Record.save(template)
  for _, ref in ipairs(call('ZRANGE', key('members', template.ref), 0, -1)) do
    Resource.order(Record.get(ref), 'delete')
  end
  Queue.wake(template)
end

local function node_of(member)
  local group = Record.parts(member, 'group')[1]
  return group and Node.get(group.node.id)
end

local function is_unusable(node)
  return not node or not Node.is_open(node) or node.state ~= 'healthy'
end

-- Members that start together and fail together count as one setback. Only time clears the `setbacks`, since a member
-- may become ready and then die.
local function note_failure(template, member)
  if (template.retry_at or 0) + LONGEST_PAUSE_MS < now then template.setbacks = nil end
  if (template.retry_at or 0) <= now then
    template.setbacks = (template.setbacks or 0) + 1
    template.retry_at = now + Queue.pause_after(template.setbacks, FIRST_PAUSE_MS, LONGEST_PAUSE_MS)
  end
  template.error = member.error
    or { phase = 'health', code = 'member_failed', message = 'a member is ' .. member.state }
  Record.save(template)
end

-- Called when a lease on a member ends. Offers the member for claims, or replaces it.
function Pool.review(member, outcome)
  if outcome ~= 'done' and member.state ~= 'lost' then return end
  local template = Record.get(member.pool)
  if member.state ~= 'ready' and member.state ~= 'lost' then note_failure(template, member) end
  if member.state ~= 'ready' or is_unusable(node_of(member)) then return Resource.order(member, 'delete') end
  if call('ZADD', key('warm', template.ref), 'NX', now, member.ref) == 1 then
    template.error = nil
    Record.save(template)
    Queue.wake(template)
  end
end

local function can_honour(template, workload)
  for name, value in pairs(workload.fixed) do
    if template.fixed[name] ~= value then return false end
  end
  return workload.warm and template.pool_max > 0
end

-- Takes a member out of the pool for good, if one can serve the request. Either way the request counts as demand.
-- `capabilities` are those that the request needs of the member's node.
function Pool.claim(template, workload, capabilities)
  if not can_honour(template, workload) then return nil end
  local requests = key('requests', template.ref)
  call('LPUSH', requests, now)
  call('LTRIM', requests, 0, template.pool_max - 1)
  call('PEXPIRE', requests, DEMAND_KEPT_MS)
  Queue.wake(template)
  for _, ref in ipairs(call('ZRANGE', key('warm', template.ref), 0, MEMBERS_TRIED - 1)) do
    local member = Record.get(ref)
    local node = node_of(member)
    if is_unusable(node) or Record.is_doubtful(member) then
      Resource.order(member, 'delete')
    elseif Node.takes_new_work(node) and not Fit.missing(node, capabilities) then
      Pool.leave(member)
      Pool.note_reservation(member, node, false)
      Quota.charge(member, nil)
      return member
    end
  end
end

-- Keeps the list of the members that hold a reservation on a node.
function Pool.note_reservation(member, node, holds)
  call(holds and 'SADD' or 'SREM', key('pooled', node.id), member.ref)
  call(call('EXISTS', key('pooled', node.id)) == 1 and 'SADD' or 'SREM', key('pooled'), node.id)
end

local function add_reserved(free, member)
  Node.add_amounts(free, Record.parts(member, 'group')[1].shape)
end

-- The members that must go for `needs` to fit on the node; nil if `needs` would not fit even then.
local function in_the_way(node, needs)
  local free, staying, chosen = Node.free(node), {}, {}
  for _, ref in ipairs(call('SMEMBERS', key('pooled', node.id))) do
    local member = Record.get(ref)
    if member and member.hidden then
      if member.desired == 'deleted' then add_reserved(free, member) else staying[#staying + 1] = member end
    end
  end
  table.sort(staying, function(a, b) return a.sequence > b.sequence end)
  for _, member in ipairs(staying) do
    if not Fit.lacking(node, free, needs) then break end
    add_reserved(free, member)
    chosen[#chosen + 1] = member
  end
  return not Fit.lacking(node, free, needs) and chosen or nil
end

-- Discards the fewest members that free enough capacity for a real request, on `only_node` if the request is bound to
-- one. Returns false if no discards would be enough.
function Pool.make_way(needs, only_node)
  local fewest
  for _, id in ipairs(only_node and { only_node.id } or call('SRANDMEMBER', key('pooled'), NODES_TRIED)) do
    local node = Node.get(id)
    local members = (only_node or Node.takes_new_work(node)) and in_the_way(node, needs)
    if members and (not fewest or #members < #fewest) then fewest = members end
  end
  for _, member in ipairs(fewest or {}) do Resource.order(member, 'delete') end
  return fewest ~= nil
end

-- Whether a real request is waiting for capacity that this node has, or could free.
function Pool.must_yield(node)
  for _, listing in ipairs({ key('demand'), key('demand', node.id) }) do
    local demand = call('HRANDFIELD', listing, QUEUES_CONSIDERED, 'WITHVALUES')
    for i = 2, #demand, 2 do
      local needs = cjson.decode(demand[i])
      if not needs.pooled and not needs.lacks_ports and in_the_way(node, needs) then return true end
    end
  end
end

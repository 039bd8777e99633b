-- Fleets. `fleets` has the refs of the fleets that buy servers, and `fleet:ID` the ids of a fleet's nodes, until they
-- are deleted. A fleet's servers are in its `status`, which only its lease holder writes.

-- These delays are long enough for a burst to be seen whole, and for a busy fleet not to be planned without a pause.
local DEMAND_DELAY_MS, USE_DELAY_MS = 200, 1000
-- A delete that takes longer than this is not counted on to free capacity.
local VACATING_MS = 60 * 1000
-- A join ticket lasts longer than any server is given to join.
local TICKET_MS = 24 * 3600 * 1000

function Fleet.get(id)
  return Record.get(Record.ref(SYSTEM, 'fleet', id))
end

function Fleet.nodes(fleet)
  local nodes = {}
  for i, id in ipairs(call('SMEMBERS', key('fleet', fleet.id))) do nodes[i] = Node.get(id) end
  return nodes
end

-- A refusal's code, message and path, if a request names a fleet that does not exist.
function Fleet.missing(name)
  if name and not Record.find(SYSTEM, 'fleet', name) then
    return 'fleet_missing', 'there is no fleet `' .. name .. '`', 'fleet'
  end
end

-- A refusal's code, message and path, if a user's own node names a fleet that buys its nodes or does not exist.
function Fleet.closed_to_own(name)
  local fleet = name and Record.find(SYSTEM, 'fleet', name)
  if fleet and fleet.buys then
    return 'managed_by_fleet', 'fleet `' .. name .. '` buys its nodes; yours go in one with no `hetzner`', 'fleet'
  end
  return Fleet.missing(name)
end

function Fleet.wake_of(node)
  local fleet = node.fleet and Fleet.get(node.fleet.id)
  if fleet then Queue.wake(fleet) end
end

-- `fleet` is nil to take the node out of the fleet that it is in.
function Fleet.enrol(node, fleet)
  if node.fleet then call('SREM', key('fleet', node.fleet.id), node.id) end
  if fleet then call('SADD', key('fleet', fleet.id), node.id) end
  Fleet.wake_of(node)
  node.fleet = fleet and { id = fleet.id, name = fleet.name }
  Record.save(node)
end

-- A workload has begun to wait for any node.
function Fleet.note_demand()
  for _, ref in ipairs(call('SMEMBERS', key('fleets'))) do Queue.wake_at(Record.get(ref), now + DEMAND_DELAY_MS) end
end

function Fleet.note_placement(node)
  local fleet = node.server and Fleet.get(node.fleet.id)
  if fleet and fleet.keeps_room then Queue.wake_at(fleet, now + USE_DELAY_MS) end
end

local function runs_users_work(node)
  return node.ledger and node.ledger.allocated.slots > call('SCARD', key('pooled', node.id))
end

-- A group has left the node.
function Fleet.note_departure(node, owner)
  if not node.fleet then return end
  if not owner.hidden then node.used_at = now end
  Record.save(node)
  if not runs_users_work(node) then Queue.wake_at(Fleet.get(node.fleet.id), now + USE_DELAY_MS) end
end

-- `vacating:NODE` has the capacity that is about to be free, so that a delete and a create together buy no server.
function Fleet.note_deletion(owner)
  for _, group in ipairs(call('EXISTS', key('fleets')) == 1 and Record.parts(owner, 'group') or {}) do
    if group.reserved then
      call('HSET', key('vacating', group.node.id), group.id, cjson.encode({ shape = group.shape, since = now }))
    end
  end
end

function Fleet.vacating(node)
  local freed = Node.nothing()
  for _, stored in ipairs(call('HVALS', key('vacating', node.id))) do
    local entry = cjson.decode(stored)
    if entry.since + VACATING_MS > now then Node.add_amounts(freed, entry.shape) end
  end
  return freed
end

-- The groups of the pool members on a node; or nil if a user's workload or volume is there.
function Fleet.only_members(node)
  local members, cursor = {}, '0'
  if runs_users_work(node) then return nil end
  repeat
    local page = call('HSCAN', key('groups', node.id), cursor)
    for i = 2, #page[2], 2 do
      local owner = Record.get(page[2][i])
      if owner and not owner.hidden then return nil end
      if owner and owner.pool then members[#members + 1] = Record.part(owner, 'group', page[2][i - 1]) end
    end
    cursor = page[1]
  until cursor == '0'
  return members
end

function Fleet.summary(fleet)
  local summary = { states = {}, capacity = Node.nothing(), allocated = Node.nothing() }
  for _, node in ipairs(Fleet.nodes(fleet)) do
    summary.states[node.state] = (summary.states[node.state] or 0) + 1
    for _, total in ipairs(node.ledger and { 'capacity', 'allocated' } or {}) do
      Node.add_amounts(summary[total], node.ledger[total])
    end
  end
  return summary
end

-- The ticket replaces any other ticket for the same name. Returns when the ticket expires.
function Fleet.issue_ticket(digest, ticket)
  local earlier = call('SET', key('ticket_for', ticket.name), digest, 'PX', TICKET_MS, 'GET')
  if earlier then call('DEL', key('ticket', earlier)) end
  call('SET', key('ticket', digest), cjson.encode(ticket), 'PX', TICKET_MS)
  return now + TICKET_MS
end

-- The report is kept under the node's name, since a server may report before its node has been added.
function Fleet.keep_report(name, report)
  call('SET', key('report', name), report, 'PX', TICKET_MS)
  local node = Record.find(SYSTEM, 'node', name)
  if node then Queue.wake(node) end
end

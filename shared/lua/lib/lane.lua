-- A lane is a sorted set of refs by due time. Projects take turns in it: `LANE:of:PROJECT` has one project's refs, and
-- `LANE:turns` has the projects. A project's turn is when its next ref falls due, but not before it was last served.

local Lane = {}

local function project_of(ref)
  return ref:match('^[^:]*')
end

-- An earlier due time stands.
function Lane.add(lane, ref, at)
  local key, project = prefix .. lane, project_of(ref)
  if call('ZADD', key, 'LT', 'CH', at, ref) == 0 then return end
  call('ZADD', key .. ':of:' .. project, 'LT', at, ref)
  call('ZADD', key .. ':turns', 'LT', math.max(at, now), project)
end

-- Moves up to `share` of a project's due refs to `taken`, oldest first, and sends the project to the back.
local function serve(key, project, share, taken)
  local own, before = key .. ':of:' .. project, #taken
  local due, count = call('ZRANGE', own, 0, share, 'WITHSCORES'), 0
  while count < share and (tonumber(due[2 * count + 2]) or math.huge) <= now do
    count = count + 1
    taken[before + count] = due[2 * count - 1]
  end
  if count > 0 then call('ZREM', own, unpack(taken, before + 1)) end
  local next_due = tonumber(due[2 * count + 2])
  if not next_due then return call('ZREM', key .. ':turns', project) end
  call('ZADD', key .. ':turns', math.max(next_due, now), project)
end

-- Removes up to `limit` due refs, in equal shares from the projects whose turn it is. Also returns when the lane's next
-- ref is due.
function Lane.take(lane, limit)
  local key, taken = prefix .. lane, {}
  local next_turn = first_score(key .. ':turns')
  while next_turn <= now and #taken < limit do
    local projects = call('ZRANGEBYSCORE', key .. ':turns', '-inf', now, 'LIMIT', 0, limit - #taken)
    for i, project in ipairs(projects) do
      serve(key, project, math.ceil((limit - #taken) / (#projects - i + 1)), taken)
    end
    next_turn = first_score(key .. ':turns')
  end
  if taken[1] then call('ZREM', key, unpack(taken)) end
  return taken, next_turn
end

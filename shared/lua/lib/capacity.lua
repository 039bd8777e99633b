-- Finding and reserving capacity, which many callers contend for. A host's unreserved amounts are in `free:HOST`, and
-- that hash's `indexes` names the sorted sets that list the host while it is open. A requirement is {reason, test},
-- where the test's subject is the host's id. Rust writes the requirements.

local Capacity = {}

-- A host's score is its free MiB times this weight, plus its free millicores. A host with no free slot scores -1.
local MIB_WEIGHT = 2 ^ 20
local CAPACITY_PAGE, QUEUES_CONSIDERED, OFFERS_TRIED = 50, 100, 20

-- The reason of the first requirement that the host fails.
function QUERIES.LACKS(host, requirements)
  for _, requirement in ipairs(requirements) do
    if Read.evaluate(requirement[2], host) then return requirement[1] end
  end
end

-- Returns whether the host is open, and has a free slot.
function Capacity.rescore(host)
  local free = call('HMGET', prefix .. 'v2:free:' .. host, 'indexes', 'slots', 'mib', 'millicores')
  for i = 2, 4 do free[i] = math.max(tonumber(free[i]) or 0, 0) end
  local score = free[2] > 0 and free[3] * MIB_WEIGHT + free[4] or -1
  for index in (free[1] or ''):gmatch('%S+') do call('ZADD', prefix .. index, score, host) end
  return free[1] and score >= 0
end

-- Wakes the first waiter of each wait queue that could use what the host has free.
function Capacity.offer(host)
  local is_open = Capacity.rescore(host)
  for _, queue in ipairs(call('HKEYS', prefix .. 'v2:demand:' .. host)) do WaitQueue.wake_first(queue) end
  local demand = is_open and call('HRANDFIELD', prefix .. 'v2:demand', QUEUES_CONSIDERED, 'WITHVALUES') or {}
  for i = 1, #demand, 2 do
    if not QUERIES.LACKS(host, cjson.decode(demand[i + 1]).requirements) then WaitQueue.wake_first(demand[i]) end
  end
end

-- A host may have a rank of its own, which breaks ties. A host with nothing on it ranks behind its like. The sum stays
-- under 0.5, so that `preferred` counts for more.
local function own_rank(host)
  local own = call('HMGET', prefix .. 'v2:free:' .. host, 'rank', 'slots', 'all_slots')
  return own[1] and own[1] + (own[2] == own[3] and 0.125 or 0) or 0
end

local function rank_of(host, wanted, to_beat)
  local is_less_liked = wanted.preferred and Read.evaluate(wanted.preferred, host)
  local rank = (wanted.ranks[host] or wanted.rank) + (is_less_liked and 0.5 or 0)
  return rank < to_beat and rank + own_rank(host) or rank
end

local function choose_from(index, wanted)
  local lacking, offset, best, best_rank = nil, 0, nil, math.huge
  repeat
    local least = wanted.mib * MIB_WEIGHT
    local page = call('ZRANGEBYSCORE', index, least, '+inf', 'WITHSCORES', 'LIMIT', offset, CAPACITY_PAGE)
    for i = 1, #page, 2 do
      local host = page[i]
      local rank = page[i + 1] % MIB_WEIGHT >= wanted.millicores and rank_of(host, wanted, best_rank) or math.huge
      if rank < best_rank then
        local lack = wanted.excluded[host] or QUERIES.LACKS(host, wanted.requirements)
        if not lack and rank == 0 then return host end
        if lack then lacking = lack else best, best_rank = host, rank end
      end
      lacking = lacking or 'cpu'
    end
    offset = offset + CAPACITY_PAGE
  until best_rank < 1 or #page < 2 * CAPACITY_PAGE
  if best or lacking then return best or lacking end
  if call('ZCARD', index) == 0 then return 'nodes' end
  return call('ZCOUNT', index, 0, '+inf') == 0 and 'slots' or 'memory'
end

-- Of the hosts that meet the requirements, the one with the lowest rank and then the least free memory, so that work
-- packs and hosts empty. A rank under 1 is good enough not to read another page. If there is none, the reason.
-- `wanted` is {index, within (sets of hosts), mib, millicores, requirements, excluded (reasons by host), ranks (by
-- host), rank (of the others), preferred (a test; a host that fails it ranks half a place lower)}.
function QUERIES.CHOOSE(wanted)
  if not wanted.within[1] then return choose_from(prefix .. wanted.index, wanted) end
  local narrowed = prefix .. 'v2:capacity:narrowed'
  local command = { 'ZINTERSTORE', narrowed, #wanted.within + 1, prefix .. wanted.index }
  for _, set in ipairs(wanted.within) do command[#command + 1] = prefix .. set end
  command[#command + 1] = 'WEIGHTS'
  for i = 0, #wanted.within do command[#command + 1] = i == 0 and 1 or 0 end
  call(unpack(command))
  local chosen = choose_from(narrowed, wanted)
  call('DEL', narrowed)
  return chosen
end

-- Removes the oldest good offer from a sorted set, and returns its words. The first word is a host, which must meet the
-- requirements. The second is the replication id that the offer was made under: under another id, or with none to
-- compare, the offer may have been taken already by a write that was lost.
function Capacity.take(wanted)
  local replication_id = QUERIES.INFO('replication', 'master_replid')
  for _, offer in ipairs(call('ZRANGE', prefix .. wanted.set, 0, OFFERS_TRIED - 1)) do
    local words = {}
    for word in offer:gmatch('%S+') do words[#words + 1] = word end
    local is_doubtful = words[2] ~= replication_id
    if #words == wanted.words and not is_doubtful and not QUERIES.LACKS(words[1], wanted.requirements) then
      call('ZREM', prefix .. wanted.set, offer)
      return words
    end
  end
end

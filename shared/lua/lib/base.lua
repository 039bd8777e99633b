-- Redis is given one program: lib/*.lua and kinds/*.lua, and then the scripts, which are the files of the folder above.
--   KEYS[1]  `<prefix>:meta`; every other key is derived from it and shares its hash tag
--   ARGV[1]  one JSON object, `args`; lib/admit.lua has the two that follow it
--   ARGV[4]  the name of the script to run
--   ARGV[5]  `full` if Redis has just refused the same call for lack of memory
-- The reply is JSON: {ok = ...}, or {refused = {code, message}} when nothing was changed.

-- The record format that this release writes, and the newest that it reads.
local FORMAT = 1
-- The project that owns what belongs to no tenant: nodes, fleets, projects, their jobs, and tasks. No project name can
-- hold `_`.
local SYSTEM = '_system'
-- The project of DAVIT_ADMIN_KEY. It exists with or without a record.
local DEFAULT_PROJECT = 'default'
-- A record that a script has failed on is tried again after this long.
local DAMAGED_RETRY_MS = 30000

-- Redis keeps nothing of a script between calls, and defining the whole library costs more than most scripts do. So
-- `define`, which build/program.rs writes around the other files, runs the files of a module or a kind on first use.
local define -- luacheck: ignore
local ON_DEMAND = { __index = function(module, name)
  define(setmetatable(module, nil))
  return module[name]
end }
local function new() return setmetatable({}, ON_DEMAND) end

local Record, Resource, Job, Event, Idempotency = new(), new(), new(), new(), new()
local Queue, WaitQueue, Semaphore, Holder, Node, Fit = new(), new(), new(), new(), new(), new()
local Secret, Volume, Image, Snapshot, PendingVolumes, Origin = new(), new(), new(), new(), new(), new()
local Quota, Budget, Pool, Timer, Call, Fleet = new(), new(), new(), new(), new(), new()
local Service, Replica, Route, Flow = new(), new(), new(), new()
local Sandbox, Template, Rollout, PendingUpdate, Usage = new(), new(), new(), new(), new()
local Kinds = setmetatable({}, { __index = function(kinds, kind)
  define(kind)
  return rawget(kinds, kind)
end })

local call = redis.call
local META = KEYS[1]
local prefix = META:sub(1, -#'meta' - 1)

local function key(first, second, third, ...)
  if third then return key(first .. ':' .. second .. ':' .. third, ...) end
  return second and prefix .. first .. ':' .. second or prefix .. first
end

-- At `maxmemory` Redis refuses a script whose first write adds data, but lets a script go on once it has written.
-- Deletes and repairs must go through, so this dummy delete writes first, and lib/budget.lua refuses what is new.
local IS_FULL = ARGV[5] == 'full'
if IS_FULL then call('DEL', key('nothing')) end

-- Removes JSON nulls, because cjson's null is truthy.
local function without_nulls(value)
  for name, field in pairs(value) do
    if field == cjson.null then
      value[name] = nil
    elseif type(field) == 'table' then
      without_nulls(field)
    end
  end
  return value
end

local args = without_nulls(cjson.decode(ARGV[1]))
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- cjson writes an empty list as `{}`, so an empty one is left out.
local function unless_empty(list)
  return list[1] and list or nil
end

-- `retry_after` is in seconds.
local function refuse(code, message, retry_after)
  return cjson.encode({ refused = { code = code, message = message, retry_after = retry_after } })
end

local function if_used(module, name)
  if rawget(module, name) then module[name]() end
end

-- An ACL or a hosted Redis may withhold INFO.
local function info(section, name)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text:match('\n' .. name .. ':(%S+)') or nil
end

-- Stores what has been changed so far, with its events and its usage.
local function commit()
  if_used(Usage, 'flush')
  if_used(Event, 'flush')
  if_used(Record, 'flush')
end

-- Stores what `act` does to one record, for a script that works through many tenants' records. If `act` fails, what it
-- has not yet written is dropped, the record is listed as damaged for the status, and the answer is false.
local function in_isolation(ref, act)
  commit()
  if_used(Record, 'flush_counts')
  if_used(Budget, 'flush_totals')
  local succeeded, failure = pcall(function()
    act()
    commit()
  end)
  if succeeded then return true end
  local message = tostring(type(failure) == 'table' and failure.err or failure)
  -- These errors are about Redis, and say nothing of the record.
  if message:find('OOM ', 1, true) or message:find('READONLY', 1, true) then error(failure, 0) end
  for _, module in ipairs({ Usage, Event, Record, Budget }) do if_used(module, 'discard') end
  redis.log(redis.LOG_WARNING, 'davit: skipped ' .. ref .. ': ' .. message)
  call('ZADD', key('damaged'), now, ref)
  call('PEXPIRE', key('damaged'), 2 * DAMAGED_RETRY_MS)
  return false
end

local function reply(value)
  commit()
  if_used(Budget, 'flush')
  if_used(Record, 'flush_counts')
  if_used(Queue, 'announce')
  if_used(Route, 'announce')
  if value == nil then value = cjson.null end
  return cjson.encode({ ok = value })
end

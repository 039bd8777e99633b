-- Every script is lib/*.lua and kinds/*.lua followed by one file of this folder.
--   KEYS[1]  `<prefix>:meta`; every other key is derived from it and shares its hash tag
--   ARGV[1]  one JSON object, `args`; lib/admit.lua has the two that follow it
-- The reply is JSON: {ok = ...}, or {refused = {code, message}} when nothing was changed.

-- The record format that this release writes, and the newest that it reads.
local FORMAT = 1
-- Owns what belongs to no tenant: nodes, fleets, projects, their jobs, and tasks. No project name can hold `_`.
local SYSTEM = '_system'
-- That of DAVIT_ADMIN_KEY. It exists with or without a record.
local DEFAULT_PROJECT = 'default'

local Record, Resource, Job, Event, Idempotency = {}, {}, {}, {}, {}
local Queue, Line, Gate, Holder, Node = {}, {}, {}, {}, {}
local Kinds, Secret, Volume, Image = {}, {}, {}, {}
local Quota, Pool, Timer, Call, Fleet = {}, {}, {}, {}, {}

local call = redis.call
local META = KEYS[1]
local prefix = META:sub(1, -#'meta' - 1)

local function key(...)
  return prefix .. table.concat({ ... }, ':')
end

-- cjson's null is truthy.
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

local function reply(value)
  Event.flush()
  Record.flush()
  Queue.announce()
  if value == nil then value = cjson.null end
  return cjson.encode({ ok = value })
end

-- What each project uses. A sandbox's `charge` is its part of that use: 1 sandbox until it is gone, and its CPU and
-- memory from when it is asked to run until it is seen not to. Pool members are counted apart, since they make way for
-- real sandboxes. Each of a service's replicas counts as a sandbox.

local AMOUNTS = { 'sandboxes', 'millicores', 'mib' }
local NAMES = { sandboxes = 'sandboxes', millicores = 'cpu', mib = 'memory' }
local UNITS = { sandboxes = '', millicores = 'm', mib = 'Mi' }

function Quota.limits(project)
  local record = Record.find(SYSTEM, 'project', project)
  return record and record.limits or { quota = {} }
end

local function usage_key(project, pooled)
  return pooled and key('usage', project, 'pooled') or key('usage', project)
end

function Quota.used(project, pooled)
  local stored, used = call('HMGET', usage_key(project, pooled), unpack(AMOUNTS)), {}
  for i, amount in ipairs(AMOUNTS) do used[amount] = tonumber(stored[i]) or 0 end
  return used
end

-- A project's quota and its use of it, as the API shows them.
function Quota.describe(project)
  local quota, used = { stored = Budget.limit(project) }, Quota.used(project)
  for amount, limit in pairs(Quota.limits(project).quota) do quota[amount] = limit end
  used.stored = math.max(Budget.used(project), 0)
  return quota, used
end

local function charge_for(admission, at_least)
  local charge = { sandboxes = 1, millicores = 0, mib = 0 }
  for _, amount in ipairs(AMOUNTS) do
    charge[amount] = math.max((admission or {})[amount] or charge[amount], (at_least or {})[amount] or 0)
  end
  return charge
end

-- `charge` is nil to free all that the record is charged.
function Quota.charge(record, charge)
  for _, amount in ipairs(AMOUNTS) do
    local change = (charge and charge[amount] or 0) - (record.charge and record.charge[amount] or 0)
    if change ~= 0 then call('HINCRBY', usage_key(record.project, record.hidden), amount, change) end
  end
  record.charge = charge
  Record.save(record)
end

-- Why a sandbox, or a new one, may not run with these admission fields. What the sandbox already has is never refused.
-- `replaces` lists the sandboxes that are deleted in the same script.
function Quota.refusal(project, record, admission, replaces)
  local quota = Quota.limits(project).quota
  if not next(quota) then return end
  local held, used = record and record.charge or {}, Quota.used(project)
  local wanted = charge_for(admission)
  for _, amount in ipairs(AMOUNTS) do
    local more, unit = wanted[amount] - (held[amount] or 0), UNITS[amount]
    for _, other in ipairs(replaces or {}) do more = more - (other.charge and other.charge[amount] or 0) end
    if more > 0 and quota[amount] and used[amount] + more > quota[amount] then
      return 'quota_exceeded', 'the project\'s quota of ' .. NAMES[amount] .. ' is ' .. quota[amount] .. unit
        .. '; it uses ' .. used[amount] .. unit .. ', and this needs ' .. more .. unit .. ' more'
    end
  end
end

-- How many more pool members with these admission fields fit; below zero if there are too many; nil with no quota.
function Quota.pool_allowance(project, admission)
  local quota, left = Quota.limits(project).quota, nil
  if not next(quota) then return nil end
  local used, pooled, each = Quota.used(project), Quota.used(project, true), charge_for(admission)
  for amount, limit in pairs(quota) do
    local fits = math.floor((limit - used[amount] - pooled[amount]) / math.max(each[amount], 1))
    left = math.min(left or fits, fits)
  end
  return left
end

-- An older, larger container may go on running, so the charge falls only when the work has settled.
function Quota.raise(record, admission)
  Quota.charge(record, charge_for(admission or record.terms, record.charge))
  if not record.hidden and (Quota.pool_allowance(record.project, admission or record.terms) or 0) < 0 then
    Pool.wake_all(record.project)
  end
end

function Quota.settle(record)
  local is_reserved = false
  for _, group in ipairs(Record.parts(record, 'group')) do is_reserved = is_reserved or group.reserved end
  if not is_reserved then
    Quota.charge(record, charge_for(nil))
  elseif record.desired == 'running' and not record.parked then
    Quota.charge(record, charge_for(record.terms))
  end
end

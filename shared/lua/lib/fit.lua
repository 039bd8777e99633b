-- Whether work fits on a node: by its constraints, its capabilities and its amounts.

local function is_selected(node, selector)
  for name, value in pairs(selector.labels) do
    if node.labels[name] ~= value then return false end
  end
  return not selector.fleet or node.fleet and node.fleet.name == selector.fleet
end

-- Those of the `capabilities` that the node lacks, or nil if it has them all.
function Fit.missing(node, capabilities)
  local missing = {}
  for _, lacked in ipairs(node.ledger.lacks or {}) do
    for _, needed in ipairs(capabilities or {}) do
      if needed == lacked then missing[#missing + 1] = needed end
    end
  end
  return unless_empty(missing)
end

-- A refusal's code, message and path, if a group of the record is on a node that lacks one of the `capabilities`.
function Fit.capability_refusal(record, capabilities, path)
  for _, group in ipairs(capabilities and Record.parts(record, 'group') or {}) do
    local node = Node.get(group.node.id)
    local missing = node and Fit.missing(node, capabilities)
    if missing then
      return 'unsupported', 'node ' .. node.name .. ' lacks the capability `' .. missing[1] .. '`', path
    end
  end
end

-- Whether no node has all these capabilities, and none that might is joining or could be bought.
function Fit.none_has(capabilities)
  local lacking = {}
  for _, capability in ipairs(capabilities) do
    for _, id in ipairs(call('SMEMBERS', key('lacking', capability))) do lacking[id] = true end
  end
  local ids = call('HVALS', key('names', SYSTEM, 'node'))
  for _, id in ipairs(ids) do
    if not lacking[id] then return false end
  end
  return ids[1] ~= nil and call('EXISTS', key('fleets')) == 0
end

-- The fit test of `policy::fit`. Says what the node, with the `free` capacity, lacks for `needs`, or nil if they fit.
-- `needs` is {slots, millicores, mib, disk, region, arch, selector, capabilities}. A need of nothing is always met,
-- even where the node's capacity has been lowered past its reservations.
function Fit.lacking(node, free, needs)
  local function exceeds(needed, left) return needed > math.max(left, 0) end
  local region, arch = node.ledger.region, node.ledger.arch
  if (needs.region or region) ~= region or (needs.arch or arch) ~= arch then return 'nodes' end
  if needs.selector and not is_selected(node, needs.selector) then return 'nodes' end
  if Fit.missing(node, needs.capabilities) then return 'capability' end
  if exceeds(needs.slots or 1, free.slots) then return 'slots' end
  if exceeds(needs.mib, free.mib) then return 'memory' end
  if exceeds(needs.millicores, free.millicores) then return 'cpu' end
  if exceeds(needs.disk or 0, free.disk) then return 'disk' end
end

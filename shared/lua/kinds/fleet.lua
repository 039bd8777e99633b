-- Requests on fleets. `request.admission` is {buys, keeps_spare_capacity}, and `request.force` gives up on what is on
-- the fleet's nodes.

-- Fleets that buy are limited, because each pass of one fleet reads the nodes of them all.
local MAX_BUYING = 20

Kinds.fleet = { find = Resource.find_leaving }

-- Applying a fleet again is how a user says that what made it fail has been mended.
function Kinds.fleet.has_news(fleet)
  local state = Record.get(fleet.job).state
  return state == 'failed' or state == 'cancelled' or fleet.state == 'failed'
end

function Kinds.fleet.validate(request, checked)
  local fleet, buys = checked.record, request.admission and request.admission.buys
  if not request.spec or fleet and fleet.buys == buys then return end
  if fleet then
    return 'immutable', 'cannot be added to a fleet or taken from it; apply this under another name', 'hetzner'
  elseif buys and call('SCARD', key('fleets')) >= MAX_BUYING then
    return 'limit_reached', 'there may be ' .. MAX_BUYING .. ' fleets with `hetzner`'
  end
end

function Kinds.fleet.after(fleet, request)
  if request.spec then fleet.buys, fleet.keeps_room = request.admission.buys, request.admission.keeps_spare_capacity end
  if fleet.buys then call('SADD', key('fleets'), fleet.ref) end
  if request.verb == 'delete' then Resource.note_leaving(fleet, request) end
end

function Kinds.fleet.buried(fleet)
  call('SREM', key('fleets'), fleet.ref)
  if fleet.buys then call('DEL', key('outlook')) end
  Resource.has_left(fleet)
end

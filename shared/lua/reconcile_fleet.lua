-- Stores what a fleet's holder has learnt, together with one change. A change that has been overtaken is dropped.
-- In:  lease, changes, do (one of CHANGES), and that change's fields

local fleet, refusal = Holder.fence()
if not fleet then return refusal end

Holder.apply_changes(fleet)

local CHANGES = { nothing = function() end }
local node = args.node and Node.get(args.node)
if args.node and not (node and node.fleet and node.fleet.id == fleet.id) then return reply() end

function CHANGES.ticket()
  Fleet.issue_ticket(args.digest, { name = args.name })
end

function CHANGES.register_node()
  local request = args.request
  request.project, request.buyer, request.state = SYSTEM, fleet, 'joining'
  request.job_id, request.max_attempts = Record.new_id('job', request.target), Job.DEFAULT_ATTEMPTS
  local checked = Resource.check(request)
  if checked.refused then return end
  local enlisted = Resource.apply(request, checked)
  enlisted.server = args.server
  Record.save(enlisted)
end

function CHANGES.retire()
  if node.desired == 'deleted' or not Fleet.only_members(node) then return end
  local was_open = Node.is_open(node)
  Resource.order(node, 'drain')
  node.retiring_since, node.may_reopen = now, was_open
end

function CHANGES.reopen()
  if node.may_reopen then Resource.order(node, 'uncordon') end
end

function CHANGES.remove()
  local is_forced = args.force == 'everything' or args.force == 'members' and Fleet.only_members(node) ~= nil
  Resource.order(node, 'delete', nil, is_forced)
end

function CHANGES.check()
  Queue.wake(node)
end

function CHANGES.sweep()
  Queue.wake(Queue.task('servers'))
end

function CHANGES.announce()
  Event.note(fleet, args.action)
end

function CHANGES.conclude()
  fleet.error = args.error
  -- A fleet is never given up on. Parking it only fails its job, if it has one.
  fleet.parked = args.error and Job.unfinished(fleet) and fleet.desired == 'running' or nil
  Record.save(fleet)
  if not fleet.buys then return end
  call('DEL', key('outlook'))
  for queue, outlook in pairs(args.outlook) do call('HSET', key('outlook'), queue, outlook) end
end

CHANGES[args['do']]()
return reply()

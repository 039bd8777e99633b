-- Sends a delivery again under the same id, with a fresh day of retries.
-- In:  project, id
-- Out: the delivery's view

local delivery = Record.get(Record.ref(args.project, 'delivery', args.id))
if not delivery then return Record.not_found('delivery', args.id) end
local overdrawn, why = Budget.overdraft_refusal(args.project)
if overdrawn then return refuse(overdrawn, why) end

call('ZREM', key('retired'), delivery.ref)
Budget.revive(delivery)
delivery.generation, delivery.tried_since = delivery.generation + 1, now
Record.set_state(delivery, 'pending')
Queue.interrupt(delivery)
return reply(Record.view(delivery))

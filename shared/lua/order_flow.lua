-- Has a step of a flow's active stage, or all of that stage, stopped or restarted. The flow's job goes on.
-- In:  project, target, order {restart, and one of step and stage}, watch, idempotency
-- Out: {change, view}

local MAX_ORDERS = 100

local repeated = Idempotency.repeated()
if repeated then return repeated end

local flow, order = Record.find(args.project, 'flow', args.target), args.order
if not flow then return Record.not_found('flow', args.target) end

local stage, is_known = order.stage, false
if order.step then
  local step, why = Flow.step(flow, order.step)
  if not step then return refuse('unknown_step', why) end
  stage = step.stage
end
for _, step in ipairs(flow.terms.steps) do is_known = is_known or step.stage == stage end
if not is_known then return refuse('unknown_stage', 'there is no stage `' .. stage .. '`') end

local active = flow.desired == 'running' and not flow.parked and flow.stage ~= '' and flow.stage
if stage ~= active then
  local other = active and '`' .. active .. '`' or 'none'
  return refuse('stage_not_active', 'stage `' .. stage .. '` is not active; ' .. other .. ' is')
end

flow.orders = flow.orders or {}
if #flow.orders >= MAX_ORDERS then
  return refuse('limit_reached', 'a flow takes ' .. MAX_ORDERS .. ' requests to stop or restart its parts')
end
table.insert(flow.orders, order)
Queue.interrupt(flow)
return Idempotency.answer(flow, Record.get(flow.job), 'updated')

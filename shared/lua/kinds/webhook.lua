-- Requests on webhooks. A webhook that an operator stored (`request.operator`) also hears of nodes and projects.

local MAX_WEBHOOKS = 20

Kinds.webhook = {}

function Kinds.webhook.validate(request, checked)
  if not checked.record and call('SCARD', key('webhooks', request.project)) >= MAX_WEBHOOKS then
    return 'limit_reached', 'a project may have ' .. MAX_WEBHOOKS .. ' webhooks'
  end
end

function Kinds.webhook.after(record, request)
  call(request.verb == 'delete' and 'SREM' or 'SADD', key('webhooks', record.project), record.ref)
  local hears_nodes = request.operator and request.verb ~= 'delete'
  call(hears_nodes and 'SADD' or 'SREM', key('webhooks', SYSTEM), record.ref)
end

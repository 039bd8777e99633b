-- `args.idempotency` is {project, key, fingerprint}: the caller's key, and a digest of the request.

local KEPT_MS = 24 * 3600 * 1000
local KEY_OVERHEAD = 100

local function idempotency_key()
  return key('idempotency', args.idempotency.project, args.idempotency.key)
end

-- Stores `memo` under the key `name`. Returns false if that key is already there.
function Idempotency.remember(project, name, memo)
  if not call('SET', name, memo, 'NX', 'PX', KEPT_MS) then return false end
  Budget.charge_until(project, #name + #memo + KEY_OVERHEAD, now + KEPT_MS)
  return true
end

-- The answer to a write, remembered for its repeats.
function Idempotency.answer(record, job, change)
  local project = args.idempotency and args.idempotency.project
  -- A request that changes nothing is never refused, so its answer is not remembered once the project is past its
  -- budget.
  if project and not (change == 'unchanged' and Budget.overdraft_refusal(project)) then
    local memo = { fingerprint = args.idempotency.fingerprint, job = job.ref, change = change }
    Idempotency.remember(project, idempotency_key(), cjson.encode(memo))
  end
  if args.watch then Job.watch(job) end
  return reply({ change = change, view = Record.view(record, job) })
end

-- The answer to a repeat, or nil if this request is the first with its key.
function Idempotency.repeated()
  local stored = args.idempotency and call('GET', idempotency_key())
  if not stored then return nil end
  local memo = cjson.decode(stored)
  if memo.fingerprint ~= args.idempotency.fingerprint then
    return refuse('idempotency_conflict', 'this Idempotency-Key was used for a different request')
  end
  local job = Record.get(memo.job)
  local record = job and Record.get(job.resource.ref)
  if not record then
    return refuse('not_found', 'the resource that this Idempotency-Key was used for no longer exists')
  end
  return Idempotency.answer(record, job, memo.change)
end

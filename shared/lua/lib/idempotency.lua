-- `args.idempotency` is {project, key, fingerprint}: the caller's key, and a digest of the request.

Idempotency.KEPT_MS = 24 * 3600 * 1000

local function idempotency_key()
  return key('idempotency', args.idempotency.project, args.idempotency.key)
end

-- The answer to a write, remembered for its repeats.
function Idempotency.answer(record, job, change)
  if args.idempotency then
    local memo = { fingerprint = args.idempotency.fingerprint, job = job.ref, change = change }
    call('SET', idempotency_key(), cjson.encode(memo), 'NX', 'PX', Idempotency.KEPT_MS)
  end
  if args.watch then Job.watch(job) end
  return reply({ change = change, snapshot = Record.snapshot(record, job) })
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

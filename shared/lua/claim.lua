-- Leases the refs that are due. If there is upkeep for Rust to do first, answers with that instead.
-- In:  sidecar (its description, as opaque text), token (random), lease_ms, lanes [[key, limit]], depth (of the
--      records), installation (random; used if there is none yet), timers (how many to fire), skips_upkeep
-- Out: {installation, refs, next_due (of the lanes that have a limit above 0)}, with the refs' records; or
--      {installation, upkeep {is_new (the sidecar), expired (leases), timers}}. The Nth ref's token is `token`.N.

local SIDECAR_GONE_MS, EXPIRED_AT_ONCE = 20000, 32
local SIDECARS, TIMERS = prefix .. 'v2:sidecars', prefix .. 'timers'

local installation = call('HGET', META, 'installation')
if not installation then
  installation = args.installation
  store_format()
  call('HSET', META, 'installation', installation)
end

local next_expiry, next_timer = first_score(LEASES), first_score(TIMERS)

call('ZREMRANGEBYSCORE', SIDECARS, '-inf', now - SIDECAR_GONE_MS)
if args.skips_upkeep then
  call('ZADD', SIDECARS, now, args.sidecar)
else
  -- A new sidecar is listed only once it has done its upkeep, so that the upkeep is not lost with an answer.
  local is_unchanged = call('ZADD', SIDECARS, 'XX', 'CH', now, args.sidecar) == 0
  local is_new = is_unchanged and not call('ZSCORE', SIDECARS, args.sidecar)
  if is_new or math.min(next_expiry, next_timer) <= now then
    local expired, timers = QUERIES.DUE('v2:leases', EXPIRED_AT_ONCE), QUERIES.DUE('timers', args.timers)
    -- A timer is put off as if it were leased, so that other sidecars leave it alone unless this one fails to fire it.
    for _, ref in ipairs(timers) do call('ZADD', TIMERS, now + args.lease_ms, ref) end
    local upkeep = { is_new = is_new, expired = unless_empty(expired), timers = unless_empty(timers) }
    return reply({ installation = installation, upkeep = upkeep })
  end
end

local refs, expiries, tokens, next_due = {}, {}, {}, math.min(next_expiry, next_timer)

local function claim_from(lane, limit)
  local taken, next_turn = Lane.take(lane, limit)
  for _, ref in ipairs(taken) do
    if Facts.record(ref, args.depth) then
      refs[#refs + 1] = ref
      expiries[2 * #refs - 1], expiries[2 * #refs] = now + args.lease_ms, ref
      tokens[2 * #refs - 1], tokens[2 * #refs] = ref, args.token .. '.' .. #refs
    end
  end
  next_due = math.min(next_due, next_turn)
end

for _, lane in ipairs(args.lanes) do
  if lane[2] > 0 then claim_from(lane[1], lane[2]) end
end
if refs[1] then
  call('ZADD', LEASES, unpack(expiries))
  call('HSET', HOLDERS, unpack(tokens))
  next_due = math.min(next_due, now + args.lease_ms)
end
if next_due == math.huge then next_due = nil end
return reply({ installation = installation, refs = unless_empty(refs), next_due = next_due })

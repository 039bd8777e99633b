-- Ends the script unless the caller's key is good and its project is within its rate limit. It comes last in
-- the library, so no script can leave it out.
--   ARGV[2]  the digest of the key; empty for DAVIT_ADMIN_KEY, which the edge checks, and for sidecars
--   ARGV[3]  the project whose rate this counts against; empty if it does not count

if ARGV[2] ~= '' then
  args.actor = call('HGET', key('keys'), ARGV[2])
  if not args.actor then return refuse('unauthorized', 'the key is not valid') end
end

local rate = ARGV[3] ~= '' and Quota.limits(ARGV[3]).rate
if rate then
  -- `whole_at` is when the project's allowance will be whole again. Each request puts that time off by its share of the
  -- period.
  local spent = key('rate', ARGV[3])
  local whole_at = math.max(tonumber(call('GET', spent)) or 0, now) + rate.per / rate.requests
  local early = whole_at - now - rate.per
  if early > 0.01 then
    local message = 'the project may make ' .. rate.requests .. ' requests in ' .. rate.per / 1000 .. ' s'
    return refuse('rate_limited', message, math.ceil(early / 1000))
  end
  call('SET', spent, string.format('%.4f', whole_at), 'PX', math.ceil(whole_at - now))
end

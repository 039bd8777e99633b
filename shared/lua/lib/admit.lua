-- Ends the script unless the stored format is this release's, the caller's key is good, and the caller is within its
-- rate limit. It comes before every script, so none can leave it out.
--   ARGV[2]  the digest of the key; empty for DAVIT_ADMIN_KEY, which the edge checks, and for sidecars
--   ARGV[3]  whose rate limit this counts against; empty if it does not count

-- An earlier format's `meta` is a hash, so reading it fails. Only the migration may work on one.
local stored_format = redis.pcall('GET', KEYS[1])
if type(stored_format) == 'table' and not stored_format.err:find('WRONGTYPE') then return stored_format end
-- A dump is marked in the same key, so that looking for one costs no command.
local DUMPING = FORMAT .. ' dumping'
local is_dumping = stored_format == DUMPING
if is_dumping then stored_format = FORMAT end
if stored_format and stored_format ~= FORMAT and not args.ignores_format then
  if tostring(stored_format):find('^restoring') then
    return refuse('restoring', '`davit restore` is filling Redis; if it has been stopped, run it again', 1)
  end
  if tonumber(stored_format) then
    return refuse('newer_format', 'a later release of Davit has upgraded what Redis holds; upgrade this process')
  end
  return refuse('upgrading', 'what Redis holds is from an earlier release, and a sidecar has yet to upgrade it', 1)
end

-- Called before a write, which may be the installation's first.
local function store_format()
  if not stored_format then call('SET', KEYS[1], FORMAT) end
end

if ARGV[2] ~= '' then
  args.actor = call('HGET', prefix .. 'v2:keys', ARGV[2])
  if not args.actor then return refuse('unauthorized', 'the key is not valid') end
end

local rate = ARGV[3] ~= '' and call('HGET', prefix .. 'v2:rates', ARGV[3])
if rate then
  local requests, per = rate:match('(%d+) (%d+)')
  -- `whole_at` is when the allowance will be whole again. Each request puts that time off by its share of the period.
  local spent = prefix .. 'rate:' .. ARGV[3]
  local whole_at = math.max(tonumber(call('GET', spent)) or 0, now) + per / requests
  local early = whole_at - now - per
  if early > 0.01 then
    local message = 'the project may make ' .. requests .. ' requests in ' .. per / 1000 .. ' s'
    return refuse('rate_limited', message, math.ceil(early / 1000))
  end
  call('SET', spent, string.format('%.4f', whole_at), 'PX', math.ceil(whole_at - now))
end

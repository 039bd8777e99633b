-- The containers that were left on a node when their resources moved on without that node.
-- In:  node (an id), removed (allocation ids whose containers were seen to be gone)
-- Out: by allocation id, the resource of each container that remains

local stale = key('twins', args.node)
for _, id in ipairs(args.removed) do call('HDEL', stale, id) end

local stored, remaining = call('HGETALL', stale), {}
for i = 1, #stored, 2 do remaining[stored[i]] = stored[i + 1] end
return reply(remaining)

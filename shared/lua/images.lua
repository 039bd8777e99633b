-- The images that Davit pulled onto a node. No other is ever pruned.
-- In:  node (an id), and one of: pulling (an image), removed (an image), neither (to list them)
-- Out: {images}, oldest pull first

local images = key('images', args.node)
if args.pulling then
  call('ZADD', images, now, args.pulling)
elseif args.removed then
  call('ZREM', images, args.removed)
else
  return reply({ images = unless_empty(call('ZRANGE', images, 0, -1)) })
end
return reply({})

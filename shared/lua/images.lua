-- The images on a node. Only those that Davit pulled are ever pruned.
-- In:  node (an id), and one of: pulling (an image), removed (an image), pulled or asked (each {image, project};
--      with no project, anyone may use the image), nothing (to list the images that Davit pulled)
-- Out: {images (oldest pull first), usable (whether the project that `asked` may use the image with no pull)}

local images = key('images', args.node)
if args.pulling then
  call('ZADD', images, now, args.pulling)
elseif args.pulled then
  Image.note_usable(args.node, args.pulled.image, args.pulled.project)
elseif args.removed then
  call('ZREM', images, args.removed)
  Image.forget(args.node, args.removed)
elseif args.asked then
  return reply({ usable = Image.is_usable(args.node, args.asked.image, args.asked.project) })
else
  return reply({ images = unless_empty(call('ZRANGE', images, 0, -1)) })
end
return reply({})

-- `usable:NODE` has the images that are on a node, each with who may use it: the project that pulled it with
-- a login, or `*`. So one tenant's private image is of no use to another.

-- A tenant is identified by its project's id, so that a later project of the same name inherits nothing.
local function tenant(project)
  return project ~= DEFAULT_PROJECT and call('HGET', key('names', SYSTEM, 'project'), project) or project
end

function Image.note_usable(node_id, image, project)
  call('SADD', key('usable', node_id), (project and tenant(project) or '*') .. ' ' .. image)
end

function Image.is_usable(node_id, image, project)
  local found = call('SMISMEMBER', key('usable', node_id), '* ' .. image, tenant(project) .. ' ' .. image)
  return found[1] + found[2] > 0
end

function Image.forget(node_id, image)
  for _, entry in ipairs(call('SMEMBERS', key('usable', node_id))) do
    if entry:match(' (.+)') == image then call('SREM', key('usable', node_id), entry) end
  end
end

function Image.wake_prepull()
  if call('EXISTS', key('templates')) == 1 then Queue.wake(Queue.task('prepull')) end
end

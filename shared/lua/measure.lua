-- Stores how much the volumes on a node hold. A volume that has grown past its `size` stops its sandbox or its flow.
-- Only growth counts, so that the sandbox can be started again to free space.
-- In:  node (an id), volumes [{ref, mib}]
-- Out: how many volumes are over their `size`

local over = 0

-- Returns whether the next measurement may still hold what was written before the stop took effect.
local function enforce(volume, has_grown)
  local holder = Volume.holder(volume)
  if not holder or holder.kind == 'replica' or holder.archive then return false end
  if holder.desired == 'stopped' and holder.cause ~= 'idle' then return has_grown or holder.state == 'stopping' end
  if volume.is_settling or not has_grown then return false end
  Resource.order(holder, 'stop', 'volume_full')
  return true
end

for _, measured in ipairs(args.volumes) do
  local volume = Record.get(measured.ref)
  local home = volume and volume.desired ~= 'deleted' and not volume.hidden and Volume.home(volume)
  if home and home.node.id == args.node then
    local size, before = Volume.size(volume), volume.used or 0
    local is_over = size > 0 and measured.mib > size or nil
    if is_over and not volume.is_over then
      Event.note(volume, 'over_size', nil, 'it holds ' .. measured.mib .. 'Mi, and its `size` is ' .. size .. 'Mi')
    end
    local is_settling = is_over and enforce(volume, measured.mib > before or not volume.is_over) or nil
    if volume.used ~= measured.mib or volume.is_over ~= is_over or volume.is_settling ~= is_settling then
      Record.save(volume)
    end
    volume.used, volume.is_over, volume.is_settling = measured.mib, is_over, is_settling
    over = over + (is_over and 1 or 0)
  end
end
return reply(over)

-- Why a call finds its sandbox or replica down, when the caller did not ask for it to be down. Returns the clause that
-- follows the state in the refusal's message, or ''.
function Call.why_down(record)
  if record.cause == 'volume_full' then
    for _, volume in ipairs(Volume.owned(record)) do
      if volume.is_over then
        local sizes = volume.used .. 'Mi, and its `size` is ' .. Volume.size(volume) .. 'Mi'
        return ', because volume `' .. volume.name .. '` holds ' .. sizes .. ' (volume_full)'
      end
    end
    return ', because a volume grew past its `size` (volume_full)'
  end
  return record.state == 'failed' and record.error and ': ' .. record.error.message or ''
end

-- Collects what a reply carries beside its value: `reads`, as {text, value, ...}, and `records`, as {ref, depth,
-- fields, ...}. A record brings along the reads and the records that its `links` names, so that one call has all that
-- Rust will ask for. A link is a line: the least depth at which it is followed, and then one of: a depth and a ref; `-`
-- and a read; or `=`, a hash and a field to read, where a `$` at the field's start stands for the record's id.

local Facts = { bytes = 0 }

-- The fields that a record is given with at depth 0. At a greater depth it is given whole.
local BRIEF = { 'version', 'sequence', 'record', 'groups', 'waits', 'backend', 'status', 'active_at', 'links' }

local depths, is_read = {}, {}

local function fields_of(ref, depth)
  local key = prefix .. 'v2:record:' .. ref
  local values = depth > 0 and redis.pcall('HGETALL', key) or redis.pcall('HMGET', key, unpack(BRIEF))
  -- A key of the wrong type is given as a record that cannot be read, so that it stops only itself.
  if values.err then return { 'record', '' } end
  if depth > 0 then return values end
  local fields = {}
  for i, name in ipairs(BRIEF) do
    if values[i] then fields[#fields + 1], fields[#fields + 2] = name, values[i] end
  end
  return fields
end

local function follow(ref, links, depth)
  for least, form, linked in links:gmatch('(%d)(.)([^\n]+)') do
    if depth >= tonumber(least) then
      if form == '=' then
        local hash, own, field = linked:match('(%S+) (%$?)(.*)')
        Facts.read('["HGET","' .. hash .. '","' .. (own ~= '' and ref:match(':.-:(.*)') or '') .. field .. '"]')
      elseif form == '-' then
        Facts.read(linked)
      else
        Facts.record(linked, tonumber(form))
      end
    end
  end
end

-- Returns false if the record is found to be missing.
function Facts.record(ref, depth)
  if (depths[ref] or -1) >= depth then return true end
  depths[ref] = depth
  local fields, count, links = fields_of(ref, depth), #found_records, nil
  found_records[count + 1], found_records[count + 2], found_records[count + 3] = ref, depth, fields
  for i = 2, #fields, 2 do
    Facts.bytes = Facts.bytes + #fields[i]
    if fields[i - 1] == 'links' then links = fields[i] end
  end
  if links then follow(ref, links, depth) end
  return fields[1] ~= nil
end

-- {FOLLOW, depth, start, step, read} also brings a record for the read's value, or for each `step`th of its values. The
-- record's ref is `start` and then that value.
function Facts.read(text)
  if is_read[text] then return end
  is_read[text] = true
  local words = cjson.decode(text)
  local value, count = Read.evaluate(words), #found_reads
  found_reads[count + 1], found_reads[count + 2] = text, Read.as_text(value)
  if words[1] ~= 'FOLLOW' or not value then return end
  local members = type(value) == 'table' and value or { value }
  for i = 1, #members, words[4] do Facts.record(words[3] .. members[i], words[2]) end
end

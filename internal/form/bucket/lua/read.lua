-- Counts or scans buckets; see view.lua.
local MAX_ELEMENTS, MAX_BYTES = 256, 262144
local verbs = VERBS[ARGV[2]]

if verb == 'count' then -- the names of the counters that each control key has, unless a bucket is given
  if first == last then return {OK, unsure, call(verbs.card, KEYS[first])} end
  local total = 0
  for l = 1, lanes do
    local counts = call('HMGET', KEYS[l], unpack(ARGV, 4))
    for i = 1, #counts do total = total + (counts[i] or 0) end
  end
  return {OK, unsure, total}
end

-- scan cursor count values identify. Reply: buckets done, cursor in the next, pages, bytes, server
local cursor, count, items, done, seen, bytes = ARGV[4], math.min(ARGV[5], MAX_ELEMENTS), {}, 0, 0, 0
local width = ARGV[2] == 'set' and 1 or 2
repeat
  local reply = call(verbs.scan, KEYS[first + done], cursor, 'COUNT', count - seen)
  local page = reply[2]
  cursor, seen = reply[1], seen + #page / width
  for i = 1, #page do bytes = bytes + #page[i] end
  if width == 2 and ARGV[6] ~= '1' then
    local names = {}
    for i = 1, #page / 2 do names[i] = page[2 * i - 1] end
    page = names
  end
  items[#items + 1] = page
  if cursor == '0' then done = done + 1 end
until cursor ~= '0' or first + done > last or seen >= count or bytes >= MAX_BYTES
-- A cursor means nothing to another server process, so the caller needs to know which this is.
local server = ''
if ARGV[7] == '1' and (cursor ~= '0' or ARGV[4] ~= '0') then
  local info = redis.pcall('INFO', 'server')
  server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
end
return {OK, unsure, done, cursor, items, bytes, server}

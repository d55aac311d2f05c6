-- Cuts a list up and puts it together, as ARGV[1] says. ARGV[2] is the anchor's id.
local verb = ARGV[1]
if verb == 'read' then return {OK, text, keyType} end

if verb == 'sweep' then -- unlinks those of the declared segments that have no element
  local first, last = 0, -1
  if a and a.id == ARGV[2] and (a.cut < a.tail or a.toward ~= 0) then first, last = occupied() end
  for number, name in pairs(declared) do
    if (number - first) % RING > last - first then redis.call('UNLINK', name) end
  end
  return {OK, text}
end

-- free: unlinks the whole part and the declared segments of a list that had a deadline and has lost its anchor.
-- Reply: OK if it has not; STALE and the first and last segment that are left; or GONE, and 1 if it has freed the last.
if verb == 'free' then
  if a and a.id == ARGV[2] then return {OK, text} end
  local first, last, at = string.match(redis.call('GET', KEYS[4]) or '', '^(-?%d+) (-?%d+) ([1-9]%d*)$')
  if not first then return {GONE} end
  first, last = tonumber(first), tonumber(last)
  redis.call('UNLINK', KEYS[2], KEYS[5])
  while first <= last and declared[first % RING] do
    redis.call('UNLINK', declared[first % RING])
    first = first + 1
  end
  if first > last then return {GONE, false, redis.call('DEL', KEYS[4])} end
  redis.call('SET', KEYS[4], recordText(first, last, at))
  return {STALE, false, first, last}
end

if verb == 'start' then -- id size
  if keyType ~= 'list' then return {a and OK or GONE, text} end
  local length, ttl = redis.call('LLEN', key), redis.call('PTTL', key)
  a = {id = ARGV[2], size = tonumber(ARGV[3]), head = 0, cut = length, tail = length, expireAt = ttl < 0 and 0 or math.min(now() + ttl, 2 ^ 53),
    shifts = 0, toward = 0}
  redis.call('RENAME', key, KEYS[2])
  redis.call('PERSIST', KEYS[2])
  save()
  return {OK, text}
end

if not a or a.id ~= ARGV[2] then return {GONE, text} end
if verb == 'adopt' then -- id: makes the anchor's text, its TTL and its record agree
  recorded = false
  save()
  return {OK, text}
end

if verb == 'turn' then -- id merging
  a.merging = ARGV[3] == '1'
  save()
  return {OK, text}
end

if verb == 'settle' then -- id: carries a shift on
  settle()
  if anchorText() ~= text then save() end
  return {OK, text}
end

-- move id count: takes elements across the cut, in the anchor's direction. Reply: how many, and their bytes.
-- cut id count: is a move into the segments in any case. A removal may be waiting for it, so it runs on a full server too.
if a.toward ~= 0 then return {STALE, text} end
local merging = a.merging and verb == 'move'
local n, bytes = math.min(ARGV[3], merging and a.tail - a.cut or a.cut - a.head), 0
if n > 0 then
  local segment = segmentOf(merging and a.cut or a.cut - 1)
  local name, has = declared[segment % RING], held(segment, a.cut, a.tail)
  if not name then return {STALE, text} end
  if redis.call('LLEN', KEYS[2]) ~= a.cut - a.head or has > 0 and redis.call('LLEN', name) ~= has then return {BROKEN, text} end
  if verb == 'cut' then allowWhenFull() end
  failWhenFull()
  redis.call('LTRIM', KEYS[3], 0, -1) -- a user that lacks it must be stopped before it has copied anything
  local elements
  if merging then
    n = math.min(n, has)
    elements = redis.call('LRANGE', name, 0, n - 1)
    redis.call('RPUSH', KEYS[2], unpack(elements))
    redis.call('LTRIM', name, n, -1)
  else
    n = math.min(n, a.cut - segment * a.size)
    if has == 0 then redis.call('UNLINK', name) end
    elements = redis.call('LRANGE', KEYS[2], -n, -1)
    for i = 1, math.floor(n / 2) do elements[i], elements[n + 1 - i] = elements[n + 1 - i], elements[i] end
    redis.call('LPUSH', name, unpack(elements))
    redis.call('LTRIM', KEYS[2], 0, -n - 1)
  end
  a.cut = a.cut + (merging and n or -n)
  save()
  for i = 1, n do bytes = bytes + #elements[i] end
end
if merging and a.cut == a.tail then
  if redis.call('LLEN', KEYS[2]) ~= a.cut - a.head then return {BROKEN, text} end
  redis.call('DEL', key, KEYS[4], KEYS[5])
  text = false
  if a.head < a.tail then
    redis.call('RENAME', KEYS[2], key)
    -- A deadline of this very millisecond would free the key here, in line.
    if a.expireAt > 0 then redis.call('PEXPIREAT', key, whole(math.max(a.expireAt, now() + 2))) end
  end
end
return {OK, text, n, bytes}

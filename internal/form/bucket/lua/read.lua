-- Reads buckets of one lane. KEYS: control key; buckets; the anchor, if it is to be checked.
-- ARGV: verb; type; "checks,index,id,server"; and the verb's own.
--   checks  holds "o" if this side must own the lane, "e" if the key must be alive and the side fit to read,
--           and "r" if it is a new side in the anchor's slot, which is complete only once the key is ready
--   index   is the first bucket's in its lane, or "w" for the whole bucket, if missing buckets are to be noticed
--   id      is the anchor's, if it is to be checked
--   server  is the one that must answer, if that matters
-- Reply: {OK, whether a bucket is missing that is not known to be empty, the verb's own...}
local MAX_ELEMENTS, MAX_BYTES = 256, 262144
local verb, verbs, control = ARGV[1], VERBS[ARGV[2]], KEYS[1]
local checks, index, id, expected = string.match(ARGV[3], '^(%a*),(%w*),(%w*),(%w*)$')
local own, expireAt, server, behind = unpack(redis.call('HMGET', control, 'own', 'expireAt', 'server', 'behind'))
if not own then return {GONE} end
if expected ~= '' and expected ~= (server or history()) then return {DOUBT} end
if id ~= '' and not anchorStands(KEYS[#KEYS], id) then return {STALE} end
if string.find(checks, 'e') then
  if expireAt ~= '0' and now() > tonumber(expireAt) or behind and own ~= '1' then return {STALE} end
  if inDoubt(control, server) then return {DOUBT} end
end
if own ~= '1' and string.find(checks, 'o') then return {NOTOWNER} end
-- The caller's anchor may be from before a failover that has forgotten the end of the backfill.
if own ~= '1' and string.find(checks, 'r') and not string.find(redis.call('GET', KEYS[#KEYS]), '"ready":true', 1, true) then return {STALE} end

local last, unsure = id == '' and #KEYS or #KEYS - 1, 0
if index ~= '' and last > 1 and redis.call('EXISTS', unpack(KEYS, 2, last)) < last - 1 then
  local groups = {}
  for b = 2, last do
    local i = index == 'w' and 0 or index + b - 2
    local group = index == 'w' and '' or math.floor(i / 128)
    groups[group] = groups[group] or emptyBits(control, group)
    if not hasBit(groups[group], i % 128) and redis.call('EXISTS', KEYS[b]) == 0 then unsure = 1 end
  end
end

local function sum(count)
  local total = 0
  for b = 2, last do total = total + count(KEYS[b]) end
  return total
end
local function card(bucket) return redis.call(verbs.card, bucket) end

if verb == 'count' then -- with no bucket, by the control key's counters
  return {OK, unsure, last == 1 and laneCount(control) or sum(card)}
end

if verb == 'zcount' then -- min max
  return {OK, unsure, sum(function(bucket) return redis.call('ZCOUNT', bucket, ARGV[4], ARGV[5]) end)}
end

if verb == 'below' then -- score member reverse: how many members come before that one
  local score, member = ARGV[4], ARGV[5]
  local function less(x, y) -- by bytes; Lua's own < follows the locale
    for i = 1, math.min(#x, #y) do
      local c, d = string.byte(x, i), string.byte(y, i)
      if c ~= d then return c < d end
    end
    return #x < #y
  end
  local reverse = ARGV[6] == '1'
  return {OK, unsure, sum(function(bucket)
    local low = reverse and redis.call('ZCOUNT', bucket, '(' .. score, '+inf') or redis.call('ZCOUNT', bucket, '-inf', '(' .. score)
    local high = low + redis.call('ZCOUNT', bucket, score, score)
    while low < high do
      local mid = math.floor((low + high) / 2)
      local tied = redis.call(reverse and 'ZREVRANGE' or 'ZRANGE', bucket, mid, mid)[1]
      if reverse and less(member, tied) or not reverse and less(tied, member) then low = mid + 1 else high = mid end
    end
    return low
  end)}
end

local items, n = {}, 0

if verb == 'heads' then -- command from to limit. Reply: buckets done, members and scores
  for b = 2, last do
    for _, item in ipairs(redis.call(ARGV[4], KEYS[b], ARGV[5], ARGV[6], 'WITHSCORES', 'LIMIT', 0, ARGV[7])) do
      n = n + 1
      items[n] = item
    end
    if n >= 2 * MAX_ELEMENTS then return {OK, unsure, b - 1, items} end
  end
  return {OK, unsure, last - 1, items}
end

-- scan cursor count values identify. Reply: buckets done, cursor in the next, pages, bytes, server
local cursor, count, done, seen, bytes = ARGV[4], math.min(ARGV[5], MAX_ELEMENTS), 0, 0, 0
local width = ARGV[2] == 'set' and 1 or 2
repeat
  local reply = redis.call(verbs.scan, KEYS[done + 2], cursor, 'COUNT', count - seen)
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
until cursor ~= '0' or done == last - 1 or seen >= count or bytes >= MAX_BYTES
-- A cursor means nothing to another server process, so the caller needs to know which this is.
local server = ''
if ARGV[7] == '1' and (cursor ~= '0' or ARGV[4] ~= '0') then
  local info = redis.pcall('INFO', 'server')
  server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
end
return {OK, unsure, done, cursor, items, bytes, server}

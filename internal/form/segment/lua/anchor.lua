-- Every script of a list starts with this. KEYS[1] is the anchor:
--   MAGIC "1 id size head cut tail expireAt merging"
-- Elements have positions that never change. Those from head up to cut are in the whole part,
-- and each from cut up to tail is in the segment floor(position / size) mod RING.
-- A 0 before expireAt says that the anchor's Redis TTL is the truth. KEYS[2] is the whole part, KEYS[3] the fence, and
-- KEYS[4] the record, "first last expireAt", which outlives the anchor and says which segments to free.
-- A reply is {code, the anchor, ...}. With any code but OK (status in Go) nothing has changed.
local OK, GONE, STALE, BROKEN = 0, 1, 2, 3
local MAGIC, RING = '\0keytamer-split:list', 2 ^ 31
local key, text, a = KEYS[1], false, nil

local function segmentOf(position) return math.floor(position / a.size) end
local function anchorText()
  return MAGIC .. table.concat({1, a.id, a.size, whole(a.head), whole(a.cut), whole(a.tail), '0' .. whole(a.expireAt), a.merging and 1 or 0}, ' ')
end
local function recordText(first, last, at) return whole(first) .. ' ' .. whole(last) .. ' ' .. whole(at) end
local function record() return recordText(segmentOf(a.cut), segmentOf(a.tail - 1), a.expireAt) end

-- These say what Redis has now, so that save writes only what differs: the anchor's text, its record if that can be counted on,
-- and the deadline of its TTL.
local stored, recorded, enforced = false, false, 0
local keyType = redis.call('TYPE', key).ok
if keyType == 'string' and redis.call('GETRANGE', key, 0, #MAGIC - 1) == MAGIC then
  stored = redis.call('GET', key)
  local id, size, head, cut, tail, at, merging = string.match(stored, '^1 (%w+) ([1-9]%d*) (-?%d+) (-?%d+) (-?%d+) (%d+) (%d)$', #MAGIC + 1)
  if not id then return {STALE, stored, {}} end -- Go says what is wrong with it
  a = {id = id, size = tonumber(size), head = tonumber(head), cut = tonumber(cut), tail = tonumber(tail),
    expireAt = tonumber(at), merging = merging == '1'}
  local ttl, ttlRules = redis.call('PTTL', key), string.find(at, '^0%d')
  recorded = ttlRules and record()
  if ttl >= 0 then
    enforced = math.min(now() + ttl, 2 ^ 53)
    if math.abs(enforced - a.expireAt) <= 20 then enforced = a.expireAt end -- the two were read at different instants
  end
  -- A client without the rule may have changed the TTL. On an empty list that does not count, since Redis has no empty list to expire.
  if ttlRules or ttl >= 0 then a.expireAt = a.head < a.tail and enforced or 0 end
  text = anchorText()
end

local function allowWhenFull() redis.call('DEL', KEYS[3]) end -- a script that has written may go on above maxmemory
local function failWhenFull() redis.call('SET', key, stored, 'KEEPTTL') end

-- save returns 1 if the list of expiring keys may not know of the deadline in time.
local function save()
  local nearer = a.expireAt > 0 and (enforced == 0 or a.expireAt < enforced)
  text = anchorText()
  allowWhenFull()
  if record() ~= recorded then redis.call('SET', KEYS[4], record()) end
  if a.expireAt ~= enforced then
    redis.call('SET', key, text)
    if a.expireAt > 0 then redis.call('PEXPIREAT', key, whole(a.expireAt)) end
  elseif text ~= stored then
    redis.call('SET', key, text, 'KEEPTTL')
  end
  return (nearer or not recorded) and 1 or 0
end

-- held returns how many elements of the positions from cut up to tail a segment has.
local function held(segment, cut, tail)
  return math.max(0, math.min(tail, (segment + 1) * a.size) - math.max(cut, segment * a.size))
end

-- declared has the segments among KEYS, after the anchor, the whole part, the fence and the record, by their number in the ring.
local declared = {}
for i = 5, #KEYS do declared[tonumber(string.match(KEYS[i], '^kt:{%w+}:%w+:s(%d+):'))] = KEYS[i] end


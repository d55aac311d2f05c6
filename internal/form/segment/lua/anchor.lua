-- Every script of a list starts with this. KEYS[1] is the anchor, in one of two versions:
--   MAGIC "1 id size head cut tail expireAt merging"
--   MAGIC "2 id size head cut tail expireAt merging shifts uneven toward change"
-- Elements have positions, which only a shift changes; see shift.lua. A list is of version 1 until its first shift. The positions from
-- head up to cut are in the whole part, and each from cut up to tail is in the segment floor(position / size) mod RING.
-- A 0 before expireAt says that the anchor's Redis TTL is the truth. KEYS[2] is the whole part, KEYS[3] the fence,
-- KEYS[4] the record, "first last expireAt", which outlives the anchor and says which segments to free, and KEYS[5] the log of shifts.
-- A reply is {code, the anchor, ...}. With any code but OK (status in Go) nothing has changed.
local OK, GONE, STALE, BROKEN, LIMIT = 0, 1, 2, 3, 4
local MAGIC, RING, WHOLE = '\0keytamer-split:list', 2 ^ 31, 'whole'
local key, text, a = KEYS[1], false, nil

local function segmentOf(position) return math.floor(position / a.size) end
local function anchorText()
  local fields = string.format(' %s %d %.0f %.0f %.0f 0%.0f %d', a.id, a.size, a.head, a.cut, a.tail, a.expireAt, a.merging and 1 or 0)
  if a.shifts == 0 then return MAGIC .. '1' .. fields end
  return MAGIC .. '2' .. fields .. string.format(' %.0f %.0f %d %d', a.shifts, a.uneven, a.toward, a.change)
end
local function recordText(first, last, at) return whole(first) .. ' ' .. whole(last) .. ' ' .. whole(at) end

-- occupied returns the first and the last segment that may have elements. A shift that is under way has yet to empty one beyond an end.
local function occupied()
  local margin = math.abs(a.toward)
  return segmentOf(a.cut) - margin, segmentOf(a.tail - 1) + margin
end

-- parse returns an anchor and the text of its expireAt, or nothing if it cannot be read.
local function parse(value)
  local version, id, size, head, cut, tail, at, merging, rest =
    string.match(value, '^([12]) (%w+) ([1-9]%d*) (-?%d+) (-?%d+) (-?%d+) (%d+) (%d)(.*)$', #MAGIC + 1)
  local shifts, uneven, toward, change = 0, 0, 0, 0
  if version == '2' then shifts, uneven, toward, change, rest = string.match(rest, '^ (%d+) (-?%d+) (-?[01]) (-?%d+)(.*)$') end
  if rest ~= '' then return end
  return {id = id, size = size + 0, head = head + 0, cut = cut + 0, tail = tail + 0, expireAt = at + 0, merging = merging == '1',
    shifts = shifts + 0, uneven = uneven + 0, toward = toward + 0, change = change + 0}, at
end

-- These say what Redis has now, so that save writes only what differs: the anchor's text, its record if that can be counted on,
-- and the deadline of its TTL.
local stored, recorded, enforced = false, false, 0
local keyType = redis.call('TYPE', key).ok
local start = keyType == 'string' and redis.call('GETRANGE', key, 0, 255) -- no sound anchor is as long
if start and string.sub(start, 1, #MAGIC) == MAGIC then
  local at
  stored = start
  a, at = parse(stored)
  if not a then return {STALE, stored, {}} end -- Go says what is wrong with it
  local ttl, ttlRules, written = redis.call('PTTL', key), string.find(at, '^0%d'), a.expireAt
  recorded = ttlRules and {written, occupied()}
  if ttl >= 0 then
    enforced = math.min(now() + ttl, 2 ^ 53)
    if math.abs(enforced - a.expireAt) <= 20 then enforced = a.expireAt end -- the two were read at different instants
  end
  -- A client without the rule may have changed the TTL. On an empty list that does not count, since Redis has no empty list to expire.
  if ttlRules or ttl >= 0 then a.expireAt = a.head < a.tail and enforced or 0 end
  text = ttlRules and a.expireAt == written and stored or anchorText()
end

local hasWritten = false
local function allowWhenFull() -- a script that has written may go on above maxmemory
  if not hasWritten then redis.call('DEL', KEYS[3]) end
  hasWritten = true
end
local function failWhenFull() redis.call('SET', key, stored, 'KEEPTTL') end

-- save returns 1 if the list of expiring keys may not know of the deadline in time.
local function save()
  local nearer = a.expireAt > 0 and (enforced == 0 or a.expireAt < enforced)
  local first, last = occupied()
  text = anchorText()
  allowWhenFull()
  if not recorded or recorded[1] ~= a.expireAt or recorded[2] ~= first or recorded[3] ~= last then
    redis.call('SET', KEYS[4], recordText(first, last, a.expireAt))
  end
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

-- locate returns the part that has a position, and the positions that it has.
local function locate(position)
  if position < a.cut then return WHOLE, a.head, a.cut end
  local segment = segmentOf(position)
  return segment, math.max(a.cut, segment * a.size), math.min(a.tail, (segment + 1) * a.size)
end

-- declared has the segments among KEYS, which follow the five that every script has, by their number in the ring.
local declared = {}
for i = 6, #KEYS do declared[tonumber(string.match(KEYS[i], '^kt:{%w+}:%w+:s(%d+):'))] = KEYS[i] end

-- nameOf returns the key of a part, or nil if it is not declared.
local function nameOf(part) return part == WHOLE and KEYS[2] or declared[part % RING] end


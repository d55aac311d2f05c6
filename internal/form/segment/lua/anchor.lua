-- Every script of a list starts with this. KEYS[1] is the anchor:
--   MAGIC "1 id size head cut tail expireAt merging"
-- Elements have positions that never change. Those from head up to cut are in the whole part,
-- and each from cut up to tail is in the segment floor(position / size) mod RING.
-- A reply is {code, the anchor, ...}. With any code but OK (status in Go) nothing has changed.
local OK, GONE, STALE, BROKEN = 0, 1, 2, 3
local MAGIC, RING = '\0keytamer-split:list', 2 ^ 31
local key, text, a = KEYS[1], false, nil

local function whole(n) return string.format('%.0f', n + 0) end
local function now()
  local t = redis.call('TIME')
  return t[1] * 1000 + math.floor(t[2] / 1000)
end

local keyType = redis.call('TYPE', key).ok
if keyType == 'string' and redis.call('GETRANGE', key, 0, #MAGIC - 1) == MAGIC then
  text = redis.call('GET', key)
  local id, size, head, cut, tail, at, merging = string.match(text, '^1 (%w+) (%d+) (%S+) (%S+) (%S+) (%d+) (%d)$', #MAGIC + 1)
  if not id then return {STALE, text, {}} end -- Go says what is wrong with it
  a = {id = id, size = tonumber(size), head = tonumber(head), cut = tonumber(cut), tail = tonumber(tail),
    expireAt = tonumber(at), merging = merging == '1'}
end

local function save()
  local was = text
  text = MAGIC .. table.concat({1, a.id, a.size, whole(a.head), whole(a.cut), whole(a.tail), whole(a.expireAt), a.merging and 1 or 0}, ' ')
  if text ~= was then
    redis.call('PERSIST', key) -- needs no memory, so the SET passes above maxmemory too
    redis.call('SET', key, text)
  end
end

local function segmentOf(position) return math.floor(position / a.size) end

-- held returns how many elements of the positions from cut up to tail a segment has.
local function held(segment, cut, tail)
  return math.max(0, math.min(tail, (segment + 1) * a.size) - math.max(cut, segment * a.size))
end

-- declared has the segments among KEYS, after the anchor, the whole part and the fence, by their number in the ring.
local declared = {}
for i = 4, #KEYS do declared[tonumber(string.match(KEYS[i], '^kt:{%w+}:%w+:s(%d+):'))] = KEYS[i] end


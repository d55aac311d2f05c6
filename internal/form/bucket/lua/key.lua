-- Opens a key whose parts all share its slot, for commands on all of it; transaction.lua has those. The function op is op.lua.
-- KEYS: the anchor; the control key of each lane's owner; while the key moves, each of those lanes' journals, and
--   then the other side's control keys; some of the owners' buckets.
-- ARGV[1..6]: the anchor's id and body; its type; flags; a byte for each lane; three bytes for each bucket, its lane and its index.
--   The flags are "m" if the key moves, "g" if it has groups, "w" if a command writes, and "v" if one looks at more than named elements.
--   A lane's byte is 255 if the whole layout owns it. Otherwise the lane deals its elements into 2 ^ byte buckets.
local READS, REMOVES, WHOLE, MAX_LAG = 0, 2, 255, 1000
local call, byte, char = redis.call, string.byte, string.char
local key, verbs, lanes = KEYS[1], VERBS[ARGV[3]], #ARGV[5]
local function flag(letter) return string.find(ARGV[4], letter, 1, true) end
local moving = flag('m')

local function controlOf(l) return KEYS[1 + l] end
local function journalOf(l) return KEYS[1 + (moving and lanes or 0) + l] end -- at rest nothing is written to it
local function followerOf(l) return KEYS[1 + 2 * lanes + l] end
local function onWhole(l) return byte(ARGV[5], l) == WHOLE end

local a = loadAnchor(key)
if not a or a.dying or a.id ~= ARGV[1] or a.body ~= ARGV[2] then return {STALE, 1} end

local started = now()
for l = 1, moving and lanes or 1 do -- at rest one control key speaks for all, as in op.lua
  local own, expireAt, frozenUntil, dual, seq, server = unpack(call('HMGET', controlOf(l), 'own', 'expireAt', 'frozenUntil', 'dual', 'seq', 'server'))
  if not own then return {GONE, l} end
  if not moving and (dual ~= '0' or call('EXISTS', unpack(KEYS, 2, 1 + lanes)) < lanes) then return {STALE, l} end
  if inDoubt(controlOf(l), server) then return {DOUBT, l} end
  if expireAt ~= '0' and started > tonumber(expireAt) then return {STALE, l} end
  if own ~= '1' then return {NOTOWNER, l, tonumber(seq), server or ''} end
  if flag('w') and frozenUntil - started > 0 and frozenUntil - started <= FREEZE_MS then return {FROZEN, l} end
end

-- A bucket has its key, lane and index, the control key with its empty bit, and the number of its counter.
local buckets, byPlace, wholeBucket = {}, {}, nil
local firstBucket = 2 + (moving and 3 or 1) * lanes
for b = 1, #ARGV[6] / 3 do
  local l, high, low = byte(ARGV[6], 3 * b - 2, 3 * b)
  local bucket = {key = KEYS[firstBucket + b - 1], lane = l, index = high * 256 + low, bits = controlOf(l), group = ''}
  if onWhole(l) then
    bucket.bits, wholeBucket = onWhole(1) and controlOf(1) or followerOf(1), bucket
  else
    bucket.group = math.floor(bucket.index / 128)
  end
  buckets[b], byPlace[l * 65536 + bucket.index] = bucket, bucket
end

for from = 1, #buckets, 1000 do
  local to, known = math.min(from + 999, #buckets), {}
  for b = from, call('EXISTS', unpack(KEYS, firstBucket + from - 1, firstBucket + to - 1)) <= to - from and to or 0 do
    local bucket = buckets[b]
    local counter = bucket.lane .. ' ' .. bucket.group
    known[counter] = known[counter] or emptyBits(bucket.bits, bucket.group)
    if not hasBit(known[counter], bucket.index % 128) and call('EXISTS', bucket.key) == 0 then return {UNSURE, bucket.lane, bucket.index} end
  end
end

-- If the whole layout owns a lane, its bucket is what is read. It may then follow the other lanes, and differs in what their journals list.
local bucketed = {}
for l = 1, lanes do
  if not onWhole(l) then bucketed[#bucketed + 1] = l end
end
local sources = wholeBucket and {wholeBucket} or buckets
local behind = wholeBucket and #bucketed > 0

local function lag()
  local sum = 0
  for _, l in ipairs(bucketed) do sum = sum + call('ZCARD', journalOf(l)) end
  return sum
end

if behind then
  for _, l in ipairs(flag('v') and bucketed or {}) do
    local own, unfit = unpack(call('HMGET', followerOf(l), 'own', 'behind'))
    if not own then return {GONE, l} end
    if unfit then return {LAGGING, l} end
  end
  local names = lag()
  if names > MAX_LAG and (flag('v') or call(verbs.card, wholeBucket.key) <= names + 256) then return {LAGGING, 1} end
end

-- hashOf is Hash in Go.
local function hashOf(name)
  local band, bxor, rshift, crc = bit.band, bit.bxor, bit.rshift, -1
  for i = 1, #name do
    crc = bxor(crc, byte(name, i))
    for _ = 1, 8 do crc = bxor(rshift(crc, 1), band(-band(crc, 1), 0xEDB88320)) end
  end
  return bit.bnot(crc) % 2 ^ 32
end

-- ownerOf returns the bucket that owns an element, if it is among KEYS. Of a key with groups it must be told the lane.
local function ownerOf(name, l)
  local hash = hashOf(name)
  l = l or hash % lanes + 1
  local index = onWhole(l) and 0 or math.floor(hash / (flag('g') and 1 or lanes)) % 2 ^ byte(ARGV[5], l)
  return byPlace[l * 65536 + index]
end

-- copyToWhole does for one element what copy.lua does.
local function copyToWhole(owner, name)
  local value, wasEmpty = call(verbs.get, owner.key, name)[1], call('EXISTS', wholeBucket.key) == 0
  call('ZREM', journalOf(owner.lane), name) -- it needs no memory, so it goes first
  if not value or value == 0 then
    call(verbs.remove, wholeBucket.key, name)
  elseif ARGV[3] == 'set' then
    call(verbs.add, wholeBucket.key, name)
  elseif ARGV[3] == 'hash' then
    call(verbs.add, wholeBucket.key, name, value)
  else
    call(verbs.add, wholeBucket.key, value, name)
  end
  if wasEmpty ~= (call('EXISTS', wholeBucket.key) == 0) then noteEmpty(wholeBucket.bits, '', 0, not wasEmpty) end
end

-- catchUp brings the sources up to date. It has to leave out an element whose bucket is not among KEYS.
local function catchUp()
  for _, l in ipairs(behind and bucketed or {}) do
    local copied = false
    for _, name in ipairs(call('ZRANGE', journalOf(l), 0, -1)) do
      local owner = ownerOf(name, l)
      if owner then
        copyToWhole(owner, name)
        copied = true
      end
    end
    if copied then
      local seq = math.max(call('HGET', controlOf(l), 'seq'), call('HGET', followerOf(l), 'seq')) + 1
      call('HSET', controlOf(l), 'seq', seq)
      call('HSET', followerOf(l), 'seq', seq)
    end
  end
  behind = false
end

-- The lanes have been checked at one instant. With this clock op.lua finds no deadline passed and no lane frozen later on.
local function stoppedClock() return 0 end

-- write runs one step of op.lua on the bucket that owns its element.
local function write(bucket, effect, element, verb, ...)
  local header = char(1, 1, effect, select('#', ...), element, 3, bucket.index % 128) .. bucket.group
  local reply = op({controlOf(bucket.lane), journalOf(bucket.lane), bucket.bits, bucket.key}, {char(1, 1, 0, 2, 3, 1, 0), header, verb, ...}, stoppedClock)
  if reply[1] ~= OK then error(reply.err and reply or {err = 'KTBROKEN a lane has turned a write away after its check'}) end
  behind = behind or wholeBucket and not onWhole(bucket.lane)
  return stopIfTurnedAway(reply[3])
end

-- laneCount sums a control key's counters n0, n1, ..., one for every 128 buckets of its lane.
local function laneCount(l)
  local fields, sum = call('HGETALL', controlOf(l)), 0
  for i = 1, #fields, 2 do
    if string.find(fields[i], '^n%d') then sum = sum + fields[i + 1] end
  end
  return sum
end

-- length counts the elements that the sources have.
local function length()
  if wholeBucket then return call(verbs.card, wholeBucket.key) end
  local sum = 0
  for l = 1, lanes do sum = sum + laneCount(l) end
  return sum
end

-- exists needs no catchUp.
local function exists()
  for _, l in ipairs(bucketed) do
    if laneCount(l) > 0 then return true end
  end
  if not wholeBucket then return false end
  -- The bucketed lanes are empty, so what the whole bucket still has of them is in their journals.
  local left = length()
  if left > lag() then return true end
  for _, l in ipairs(bucketed) do
    for _, name in ipairs(call('ZRANGE', journalOf(l), 0, -1)) do
      local value = call(verbs.get, wholeBucket.key, name)[1]
      if value and value ~= 0 then left = left - 1 end
    end
  end
  return left > 0
end

-- save stores a change of the deadline, or deletes the key if it is dying. Go then drops the buckets.
local function save()
  local controls = {unpack(KEYS, 2, 1 + lanes)}
  for l = 1, moving and lanes or 0 do controls[lanes + l] = followerOf(l) end
  if a.dying then
    call('DEL', key) -- apart from the control keys, since a user may have its rights to those from another selector
    return call('UNLINK', unpack(controls))
  end
  local owed = a.owed > 0
  a.owed = 0
  saveAnchor(a)
  for _, control in ipairs(owed and controls or {}) do
    if call('EXISTS', control) == 1 then call('HSET', control, 'ttlRev', a.ttlRev, 'expireAt', a.expireAt) end
  end
end


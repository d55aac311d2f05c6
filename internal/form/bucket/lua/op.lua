-- Runs steps, each a command on one element, if this side owns every lane that they need.
-- KEYS: each lane's control key; each lane's journal, if a step may need it; the control key that keeps the
--   whole layout's empty bit, if a step needs that; the buckets; the anchor, if it is in this slot.
-- ARGV[1] is seven bytes, and then the anchor's id if the anchor is to be checked. Bytes cost less to read than arguments.
--   1 the number of lanes      2 whether a step writes             3 the deadline that the caller counts on
--   4 the first step's index   5 how many KEYS precede the buckets   6 the number of buckets
--   7 whether one control key speaks for all. That is so for a key at rest, since nothing is copied, and no lane
--     can be given up, before a push has turned dual write on in every control key.
-- A step is a header, the command, and its arguments but for the key. The header is seven bytes, and then its counter's number, if any.
--   1 lane   2 bucket   3 effect   4 the number of arguments   5 which of them is the element
--   6 which of KEYS has the bucket's empty bit, or 0   7 the place of that bit
-- Reply: {OK, whether the key may have lost its last element while it has a deadline, replies...}
local READS, ADDS, REMOVES, MAY_ADD = 0, 1, 2, 3
local NO_DEADLINE, SOME_DEADLINE = 1, 2
local KEYS, ARGV, call, pcall, byte, sub, type, unpack = KEYS, ARGV, redis.call, redis.pcall, string.byte, string.sub, type, unpack
local lanes, writes, deadline, at, buckets, bucketCount, oneForAll = byte(ARGV[1], 1, 7)

local anchor = #ARGV[1] > 7 and KEYS[#KEYS]
if anchor and not anchorStands(anchor, sub(ARGV[1], 8)) then return {STALE, 1} end

-- Every lane is checked before any step runs, so that a refusal has changed nothing. The fields of g are those that HMGET names.
local controls, time = {}, nil
for l = 1, oneForAll == 1 and 1 or lanes do
  local g = writes + oneForAll > 0 and call('HMGET', KEYS[l], 'own', 'expireAt', 'server', 'frozenUntil', 'dual', 'seq', 'ttl')
    or call('HMGET', KEYS[l], 'own', 'expireAt', 'server')
  if not g[1] then return {GONE, l} end
  if oneForAll == 1 and (g[5] ~= '0' or call('EXISTS', unpack(KEYS, 1, lanes)) < lanes) then return {STALE, l} end
  if g[3] and inDoubt(KEYS[l], g[3]) then return {DOUBT, l} end
  if g[2] ~= '0' then
    time = time or now()
    if deadline == NO_DEADLINE or time > tonumber(g[2]) then return {STALE, l} end
  elseif deadline == SOME_DEADLINE then
    return {STALE, l}
  end
  if g[1] ~= '1' then return {NOTOWNER, l, tonumber(call('HGET', KEYS[l], 'seq')), g[3] or ''} end
  if writes == 1 and g[4] ~= '0' then
    time = time or now()
    if g[4] - time > 0 and g[4] - time <= FREEZE_MS then return {FROZEN, l} end
  end
  controls[l] = g
end

-- A write must not bring a lost bucket back with one element in it, so all are checked first.
-- Without writes it is enough to check a bucket in which nothing was found.
local absent = {}
if writes == 1 and call('EXISTS', unpack(KEYS, buckets + 1, buckets + bucketCount)) < bucketCount then
  local from, step = at, 1
  while ARGV[from] do
    local l, b, _, argc, _, bitsKey, place = byte(ARGV[from], 1, 7)
    if bitsKey > 0 and call('EXISTS', KEYS[buckets + b]) == 0 then
      if not hasBit(emptyBits(KEYS[bitsKey], sub(ARGV[from], 8)), place) then return {UNSURE, l, step} end
      absent[KEYS[buckets + b]] = true
    end
    from, step = from + 2 + argc, step + 1
  end
end

local replies, n, head = {OK, 0}, 2, ARGV[at]
while head do
  local l, b, effect, argc, element, bitsKey, place = byte(head, 1, 7)
  local verb, first, last = ARGV[at + 1], at + 2, at + 1 + argc
  local bucket, control = KEYS[buckets + b], controls[l] or controls[1]
  -- The journal comes first, because a script that fails is not undone.
  local reply = effect ~= READS and control[5] == '1' and pcall('ZADD', KEYS[lanes + l], control[6], ARGV[at + 1 + element])
  local card = effect == MAY_ADD and #head > 7 and (byte(verb) == 72 and 'HLEN' or 'ZCARD')
  local before = card and call(card, bucket)
  if not reply or type(reply) ~= 'table' then reply = pcall(verb, bucket, unpack(ARGV, first, last)) end

  if reply ~= 0 and type(reply) == 'table' then
    -- A replica has refused the first write, so nothing has run. Clients reconnect if the reply starts with this word.
    if string.find(reply.err or '', 'READONLY', 1, true) then return redis.error_reply("READONLY You can't write against a read only replica.") end
  elseif effect == READS then
    if writes == 0 and (not reply or reply == 0) and bitsKey > 0 and call('EXISTS', bucket) == 0
      and not hasBit(emptyBits(KEYS[bitsKey], sub(head, 8)), place) then
      return {UNSURE, l, n - 1}
    end
  else
    local change = card and call(card, bucket) - before or effect == ADDS and reply or effect == REMOVES and -reply or 0
    if bitsKey > 0 and (change < 0 or absent[bucket]) then
      local empty = call('EXISTS', bucket) == 0 or nil
      if empty ~= absent[bucket] then noteEmpty(KEYS[bitsKey], sub(head, 8), place, empty) end
      absent[bucket] = empty
    end
    if change ~= 0 then
      local left = #head > 7 and call('HINCRBY', KEYS[l], 'n' .. sub(head, 8), change == 1 and '1' or change)
      -- The whole layout has no counters, and its bucket also holds lanes that it only follows.
      if change < 0 and (left == 0 or not left) and (control[2] ~= '0' or anchor and call('PTTL', anchor) >= 0) then replies[2] = 1 end
    end
    if control[7] and control[5] == '0' then call('PEXPIRE', bucket, control[7]) end -- see group.lua
    if verb == 'HINCRBY' and math.abs(reply) >= 2 ^ 53 then reply = call('HGET', bucket, ARGV[first]) end -- Lua has rounded it
  end
  n, at = n + 1, last + 1
  replies[n], head = reply, ARGV[at]
end
return replies

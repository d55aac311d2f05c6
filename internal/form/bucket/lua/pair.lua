-- Moves ownership between two sides that share a slot, in one step, so that no failover can leave half of it.
-- KEYS: one side's control key and journal, the other's, and the anchor.
local function load(control, journal)
  local own, seq, since, plan, suspect = unpack(redis.call('HMGET', control, 'own', 'seq', 'since', 'plan', 'suspect'))
  return own and {control = control, journal = journal, own = own == '1', seq = tonumber(seq), since = tonumber(since) or 0,
    plan = plan, suspect = suspect}
end
local function take(side, n) redis.call('HSET', side.control, 'own', 1, 'seq', n, 'since', n) end

local verb, one, other = ARGV[1], load(KEYS[1], KEYS[2]), load(KEYS[3], KEYS[4])
if not one or not other then return {GONE} end

if verb == 'hand' then -- plan forced body: from the first side to the second; ends the freeze either way
  allowWhenFull(one.control)
  redis.call('HSET', one.control, 'frozenUntil', 0)
  -- The caller may have read the anchor on a primary that has been deposed since, and whose heir lacks the backfill.
  local a = loadAnchor(KEYS[5])
  if not a or a.body ~= ARGV[4] then return {STALE} end
  if one.suspect and ARGV[3] ~= '1' then return {DOUBT} end
  if not one.own or other.own or one.plan ~= ARGV[2] or redis.call('EXISTS', one.journal) == 1 then return {REFUSED} end
  local n = math.max(one.seq, other.seq) + 1
  redis.call('HSET', one.control, 'own', 0, 'seq', n)
  take(other, n)
  return {OK}
end

-- settle: leaves the lane with one owner. Only a hand-over in two steps can have left it otherwise.
if one.own ~= other.own then return {OK} end
allowWhenFull(one.control)
if one.own then -- the side that took the lane under the higher number got it from the other
  local loser = one.since < other.since and one or other
  redis.call('HSET', loser.control, 'own', 0, 'frozenUntil', 0, 'clash', 1 + redis.call('ZCARD', loser.journal))
elseif one.seq ~= other.seq then -- the side with the higher number has given
  take(one.seq < other.seq and one or other, math.max(one.seq, other.seq))
end
return {OK}

-- KEYS[1] is a sorted set of keys, each scored with when it is due. ARGV[1] is the verb.
local CLAIM = 10000 -- a key comes up again after so long if whoever has claimed it fails or dies
local set, verb, now = KEYS[1], ARGV[1], now()

local function put(key, at)
  redis.call('ZREM', set, key) -- needs no memory, so the ZADD passes above maxmemory too
  redis.call('ZADD', set, whole(at), key)
end

if verb == 'claim' then -- count. Reply: the score that the keys have now, and the keys
  local due = redis.call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, ARGV[2])
  for _, key in ipairs(due) do put(key, now + CLAIM) end
  return {whole(now + CLAIM), due}
end

-- add key ms: the key is due within so long. An add always changes the score, so that done can tell that there was one.
-- done key ms score: the key is due after so long, or with 0 never. If it has been added since it was claimed, this counts as an add.
local key, ms = ARGV[2], tonumber(ARGV[3])
local score = redis.call('ZSCORE', set, key)
score = score and tonumber(score)
if verb == 'done' and score == tonumber(ARGV[4]) then
  if ms == 0 then redis.call('ZREM', set, key) else put(key, now + ms) end
elseif ms > 0 then
  put(key, math.min(now + ms, score and score - 1 or math.huge))
end
return 0

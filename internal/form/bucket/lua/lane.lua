-- Looks at guards and moves ownership, as ARGV[1] says. KEYS are a guard and a journal for each lane.
local verb = ARGV[1]

if verb == 'create' then
  for i = 1, #KEYS, 2 do newGuard(KEYS[i], 0, 0) end
  return {OK}
end

-- peek names [plan dual ttlRev expireAt]: describes each lane, with that many names from its
-- journal. With the anchor's fields it is also a push.
if verb == 'peek' then
  local reply, names = {OK}, tonumber(ARGV[2])
  for i = 1, #KEYS, 2 do
    local guard = KEYS[i]
    local g = redis.call('HMGET', guard, 'own', 'seq', 'since', 'plan', 'ttlRev', 'clash')
    if g[1] then
      for f = 1, 6 do g[f] = tonumber(g[f]) or 0 end
      if ARGV[3] and tonumber(ARGV[3]) > g[4] then
        allowWhenFull(guard)
        redis.call('HSET', guard, 'plan', ARGV[3], 'dual', ARGV[4])
      end
      if ARGV[3] and tonumber(ARGV[5]) > g[5] then
        allowWhenFull(guard)
        redis.call('HSET', guard, 'ttlRev', ARGV[5], 'expireAt', ARGV[6])
      end
      g[7] = redis.call('ZCARD', KEYS[i + 1])
      g[8] = names > 0 and g[7] > 0 and redis.call('ZRANGE', KEYS[i + 1], 0, names - 1) or {}
    end
    reply[#reply + 1] = g[1] and g or false
  end
  return reply
end

local guard, journal = KEYS[1], KEYS[2]
local own, seq, since, plan = unpack(redis.call('HMGET', guard, 'own', 'seq', 'since', 'plan'))
if not own then return {GONE} end
own, seq = own == '1', tonumber(seq)
allowWhenFull(guard)

if verb == 'ack' then -- n names...: the follower has these as they were at pull n
  local scores = redis.call('ZMSCORE', journal, unpack(ARGV, 3))
  local done = {}
  for i = 1, #scores do
    if scores[i] and tonumber(scores[i]) < tonumber(ARGV[2]) then done[#done + 1] = ARGV[i + 2] end
  end
  if #done > 0 then redis.call('ZREM', journal, unpack(done)) end
elseif verb == 'freeze' then -- names: only helps the journal to empty; safety does not rest on it
  if not own then return {NOTOWNER} end
  redis.call('HSET', guard, 'frozenUntil', now() + FREEZE_MS)
  return {OK, redis.call('ZRANGE', journal, 0, ARGV[2] - 1)}
elseif verb == 'give' then -- plan: ends the freeze either way
  redis.call('HSET', guard, 'frozenUntil', 0)
  if not own or plan ~= ARGV[2] or redis.call('EXISTS', journal) == 1 then return {REFUSED} end
  redis.call('HSET', guard, 'own', 0, 'seq', seq + 1)
  return {OK, seq + 1}
elseif verb == 'take' then -- n: a seq that the other side had while it did not own
  if tonumber(ARGV[2]) <= seq then return {REFUSED} end
  redis.call('HSET', guard, 'own', 1, 'seq', ARGV[2], 'since', own and since or ARGV[2])
elseif verb == 'depose' then -- since: the other side has been seen to own from a later number
  if not own or since ~= ARGV[2] then return {REFUSED} end
  redis.call('HSET', guard, 'own', 0, 'frozenUntil', 0, 'clash', 1 + redis.call('ZCARD', journal))
elseif verb == 'rest' then -- drops the journal, unless another move has begun
  if redis.call('HGET', guard, 'dual') == '0' then redis.call('UNLINK', journal) end
elseif verb == 'absolve' then
  redis.call('HDEL', guard, 'clash')
end
return {OK}

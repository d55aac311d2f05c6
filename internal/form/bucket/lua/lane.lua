-- Changes a lane's control key, as the verb in ARGV[1] says. KEYS are its control key and its journal.
-- The comment at each verb names its arguments. "From" is always the server of the other side, which must be this side's peer.
local verb = ARGV[1]

if verb == 'create' then -- KEYS are those of several lanes
  for i = 1, #KEYS, 2 do newControl(KEYS[i], 0, 0) end
  return {OK}
end

local control, journal = KEYS[1], KEYS[2]

-- deleted ms: ends the control key. If the server has had replicas, it stays as a tombstone for a while, because a failover
-- may bring the anchor back, and the key must then not look damaged.
if verb == 'deleted' then
  local info = redis.pcall('INFO', 'replication')
  allowWhenFull(control)
  redis.call('HSET', control, 'deleted', 1)
  redis.call('HDEL', control, 'own')
  redis.call('PEXPIRE', control, type(info) == 'string' and string.find(info, 'repl_backlog_active:0') and 0 or ARGV[2])
  return {OK}
end

local own, seq, since, plan, server, suspect, copied, sealed =
  unpack(redis.call('HMGET', control, 'own', 'seq', 'since', 'plan', 'server', 'suspect', 'copied', 'sealed'))
if not own then return {GONE} end
own, seq = own == '1', tonumber(seq)
allowWhenFull(control)

if verb == 'ack' then -- n from here names...: the follower has applied pull n, which was made on the server "here"
  if not hears(control, ARGV[3]) or (server or '') ~= ARGV[4] then return {DOUBT} end
  -- A name's score is the seq at its last write, so a name that was written after the pull stays in the journal.
  local scores = redis.call('ZMSCORE', journal, unpack(ARGV, 5))
  local done = {}
  for i = 1, #scores do
    if scores[i] and tonumber(scores[i]) < tonumber(ARGV[2]) then done[#done + 1] = ARGV[i + 4] end
  end
  if #done > 0 then redis.call('ZREM', journal, unpack(done)) end
  if tonumber(ARGV[2]) > (tonumber(copied) or 0) then redis.call('HSET', control, 'copied', ARGV[2]) end
elseif verb == 'freeze' then -- count: holds writes off, so that the journal can be emptied. Safety does not rest on it.
  if not own then return {NOTOWNER} end
  redis.call('HSET', control, 'frozenUntil', now() + FREEZE_MS)
  return {OK, redis.call('ZRANGE', journal, 0, ARGV[2] - 1)}
elseif verb == 'give' then -- plan forced layout: gives the lane to the side with that layout. Even a refusal ends the freeze.
  redis.call('HSET', control, 'frozenUntil', 0)
  if inDoubt(control, server) or suspect and ARGV[3] ~= '1' then return {DOUBT} end
  if not own or plan ~= ARGV[2] or sealed == ARGV[4] or redis.call('EXISTS', journal) == 1 then return {REFUSED} end
  redis.call('HSET', control, 'own', 0, 'seq', seq + 1)
  return {OK, seq + 1, server or ''}
elseif verb == 'take' then -- n from: the other side had the seq n while it did not own, so it has given if n is above ours
  if not hears(control, ARGV[3]) then return {DOUBT} end
  if tonumber(ARGV[2]) <= seq then return {REFUSED} end
  redis.call('HSET', control, 'own', 1, 'seq', ARGV[2])
  if not own then redis.call('HSET', control, 'since', ARGV[2], 'copied', ARGV[2]) end
elseif verb == 'depose' then -- since from: the other side owns too, and took the lane later than this one did
  if not own or since ~= ARGV[2] or not hears(control, ARGV[3]) then return {REFUSED} end
  redis.call('HSET', control, 'own', 0, 'frozenUntil', 0, 'clash', 1 + redis.call('ZCARD', journal))
elseif verb == 'seal' then -- server layout: that layout is about to be dropped, and must never have this lane again
  if not own or (server or '') ~= ARGV[2] or inDoubt(control, server) then return {REFUSED} end
  redis.call('HSET', control, 'sealed', ARGV[3])
elseif verb == 'suspect' then -- the follower has lost a bucket
  if not own then return {NOTOWNER} end
  redis.call('HSET', control, 'suspect', now())
elseif verb == 'seize' then -- the other side is lost, and the operator keeps this one
  if not own then redis.call('HSET', control, 'own', 1, 'seq', seq + 1, 'since', seq + 1) end
elseif verb == 'rest' then -- drops the journal, unless another move has begun
  if redis.call('HGET', control, 'dual') == '0' then redis.call('UNLINK', journal) end
elseif verb == 'clear' then -- field value...: removes each field that still has that value
  for i = 2, #ARGV, 2 do
    if redis.call('HGET', control, ARGV[i]) == ARGV[i + 1] then redis.call('HDEL', control, ARGV[i]) end
  end
elseif verb == 'discard' then -- names...: they are in a lost bucket, and the operator does without their last writes
  redis.call('ZREM', journal, unpack(ARGV, 2))
end
return {OK}

-- Starts or stops the clock of a group that has a TTL. KEYS: its control key and its bucket. ARGV: the TTL in ms.
-- It runs only at rest: during dual write an expiry would reach one side alone.
local dual, ttl = unpack(redis.call('HMGET', KEYS[1], 'dual', 'ttl'))
if not dual then return {GONE} end
local left = redis.call('PTTL', KEYS[2])
if dual == '1' then
  if left >= 0 then redis.call('PERSIST', KEYS[2]) end
  return {OK}
end
if not ttl then
  allowWhenFull(KEYS[1])
  redis.call('HSET', KEYS[1], 'ttl', ARGV[1]) -- from now on op.lua renews it
end
if left == -1 then redis.call('PEXPIRE', KEYS[2], ARGV[1]) end
return {OK}

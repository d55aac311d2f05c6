-- Changes the deadline of chunks. KEYS: their guard, then the chunks. ARGV: epoch, deadline (0 is never).
-- Only the first call of an epoch may bring it nearer, and an earlier epoch changes nothing.
-- Reply: how many of the chunks are missing.
local epoch, at, seen = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(redis.call('GET', KEYS[1]) or 0)
local missing = #KEYS - 1 - redis.call('EXISTS', unpack(KEYS, 2))
if epoch < seen or missing > 0 then return missing end
if epoch > seen then
  redis.call('PERSIST', KEYS[1]) -- needs no memory, so the SET passes above maxmemory too
  redis.call('SET', KEYS[1], epoch)
end
local clock = redis.call('TIME')
local left = at - clock[1] * 1000 - math.floor(clock[2] / 1000)
for _, name in ipairs(KEYS) do
  local ttl = redis.call('PTTL', name)
  if at == 0 then
    redis.call('PERSIST', name)
  elseif epoch > seen or ttl >= 0 and ttl < left then
    redis.call('PEXPIREAT', name, ARGV[2])
  end
end
return 0

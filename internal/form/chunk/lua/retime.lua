-- Changes the deadline of chunks. KEYS: their control key, then the chunks. ARGV: epoch, deadline (0 is never), 1 if it may come nearer.
-- Any call may put the deadline off. Only the first call of an epoch may bring it nearer, so a late one cannot undo a later deadline.
-- Reply: how many of the chunks are missing.
local epoch, at, seen = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(redis.call('GET', KEYS[1]) or 0)
local present = redis.call('EXISTS', unpack(KEYS, 2))
local missing, nearer = #KEYS - 1 - present, epoch > seen and ARGV[3] == '1'
if present == 0 or epoch < seen and ARGV[3] == '1' then return missing end
local left = at - now()
if epoch > seen then
  redis.call('PERSIST', KEYS[1]) -- needs no memory, so the SET passes above maxmemory too
  redis.call('SET', KEYS[1], epoch)
  if at > 0 then redis.call('PEXPIREAT', KEYS[1], ARGV[2]) end
end
for _, name in ipairs(KEYS) do
  local ttl = redis.call('PTTL', name)
  if at == 0 then
    redis.call('PERSIST', name)
  elseif nearer or ttl >= 0 and ttl < left - 1000 then -- the two clocks were read at different instants
    redis.call('PEXPIREAT', name, ARGV[2])
  end
end
return missing

-- The commands for each type: its size, values by name, a scan, adding and removing.
local VERBS = {
  hash = {card = 'HLEN', get = 'HMGET', scan = 'HSCAN', add = 'HSET', remove = 'HDEL'},
  set = {card = 'SCARD', get = 'SMISMEMBER', scan = 'SSCAN', add = 'SADD', remove = 'SREM'},
  zset = {card = 'ZCARD', get = 'ZMSCORE', scan = 'ZSCAN', add = 'ZADD', remove = 'ZREM'},
}

-- Redis lets a script write above maxmemory once it has written, and HDEL needs no memory.
local function allowWhenFull(guard)
  redis.call('HDEL', guard, '')
end

-- laneCount sums a guard's counters n0, n1, ..., one for every 128 buckets of its lane.
local function laneCount(guard)
  local fields, sum = redis.call('HGETALL', guard), 0
  for i = 1, #fields, 2 do
    if string.find(fields[i], '^n%d') then sum = sum + fields[i + 1] end
  end
  return sum
end

-- hears reports whether a guard may act on a message that the other side has sent from the server with this id.
local function hears(guard, from)
  local server, peer = unpack(redis.call('HMGET', guard, 'server', 'peer'))
  return (peer or '') == from and not inDoubt(guard, server)
end

local function newGuard(guard, own, expireAt)
  redis.call('HSET', guard, 'own', own, 'seq', 0, 'since', 0, 'frozenUntil', 0,
    'plan', 0, 'dual', 1, 'ttlRev', 0, 'expireAt', expireAt)
end


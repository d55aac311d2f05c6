-- The commands for each type: its size, values by name, a scan, adding and removing.
local VERBS = {
  hash = {card = 'HLEN', get = 'HMGET', scan = 'HSCAN', add = 'HSET', remove = 'HDEL'},
  set = {card = 'SCARD', get = 'SMISMEMBER', scan = 'SSCAN', add = 'SADD', remove = 'SREM'},
  zset = {card = 'ZCARD', get = 'ZMSCORE', scan = 'ZSCAN', add = 'ZADD', remove = 'ZREM'},
}

-- Redis lets a script write above maxmemory once it has written, and HDEL needs no memory.
local function allowWhenFull(control)
  redis.call('HDEL', control, '')
end

-- hears reports whether a control key may act on a message that the other side has sent from the server with this id.
local function hears(control, from)
  local server, peer = unpack(redis.call('HMGET', control, 'server', 'peer'))
  return (peer or '') == from and not inDoubt(control, server)
end

local function newControl(control, own, expireAt)
  redis.call('HSET', control, 'own', own, 'seq', 0, 'since', 0, 'frozenUntil', 0,
    'plan', 0, 'dual', 1, 'ttlRev', 0, 'expireAt', expireAt)
end


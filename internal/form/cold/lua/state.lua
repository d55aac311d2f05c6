-- The steps of an archive run, a restore or a trim. KEYS: the key, its state, its graves, and for remove.lua some more.
-- ARGV: verb, the run's token, and the verb's own. Reply: {OK or why nothing was done, values...}
local OK, TAKEN, OTHER_TYPE, BEHIND, THROUGH = 0, 1, 2, 3, 4
local key, state, graves, verb = KEYS[1], KEYS[2], KEYS[3], ARGV[1]

local function field(name) return redis.call('HGET', state, name) end
local function number(name) return tonumber(field(name) or 0) end
-- fresh returns a number that this key has never had, even if its state was dropped meanwhile.
local function fresh(above)
  local t = redis.call('TIME')
  local n = string.format('%.0f', math.max(t[1] * 1e6 + t[2], above + 1, number('last') + 1))
  redis.call('HSET', state, 'last', n)
  return n
end

-- isAt reports whether the state has all that the caller has done: where is the open batch's number and the place in it.
-- A state that has been seen to lack steps no longer vouches for its batch.
local function isAt(where)
  if field('seq') and field('seq') .. ' ' .. #field('receipt') == where then return true end
  redis.call('HDEL', state, 'drawn')
end

-- After a write that needs no memory, Redis lets a script write above maxmemory.
if verb ~= 'give' then redis.call('HDEL', state, '') end

if verb == 'take' then -- store force
  if field('format') and (field('format') ~= '1' or field('store') ~= ARGV[3] and ARGV[4] ~= '1') then
    return {TAKEN, redis.call('HGETALL', state)}
  end
  redis.call('HSETNX', state, 'born', fresh(0))
  redis.call('HSET', state, 'format', 1, 'owner', ARGV[2], 'store', ARGV[3])
  return {OK, redis.call('HGETALL', state)}
end
if verb == 'trim' then -- it needs no state, and so no run
  if field('through') then return {THROUGH} end
elseif field('owner') ~= ARGV[2] then
  return {TAKEN}
end

if verb == 'check' then
  return {OK}
elseif verb == 'next' then -- above reign
  local seq = fresh(ARGV[3])
  redis.call('HSET', state, 'drawn', seq .. ' ' .. ARGV[4])
  return {OK, seq}
elseif verb == 'open' then -- seq through
  redis.call('HSET', state, 'seq', ARGV[3], 'gen', ARGV[3], 'receipt', '', 'doubt', 0)
  if ARGV[4] == '1' then redis.call('HSET', state, 'through', 1) end
  return {OK}
elseif verb == 'note' then -- flags doubt where
  if not isAt(ARGV[5]) then return {BEHIND} end
  redis.call('HSET', state, 'receipt', field('receipt') .. ARGV[3], 'doubt', ARGV[4])
  return {OK}
elseif verb == 'level' then -- names, each with its grave's number
  for i = 3, #ARGV, 2 do
    if redis.call('HGET', graves, ARGV[i]) == ARGV[i + 1] then redis.call('HDEL', graves, ARGV[i]) end
  end
  redis.call('HSET', state, 'gen', fresh(0))
  return {OK}
elseif verb == 'release' then -- keep
  if ARGV[3] == '1' then redis.call('HDEL', state, 'owner', 'giving', 'given') else redis.call('UNLINK', state, graves) end
  return {OK}
end

-- The rest act on elements. They take: type, the end of a list, three arguments of their own, a count, so many names, and so many values.
local kind, atHead, inParts, n = ARGV[3], ARGV[4] == 'head', KEYS.onKey, tonumber(ARGV[8])
local NAMES, VALUES = 8, 8 + n -- element i is ARGV[NAMES + i] and ARGV[VALUES + i]
local found = inParts and kind or redis.call('TYPE', key).ok
if found ~= (kind == 'groups' and 'stream' or kind) and found ~= 'none' and kind ~= 'dump' then return {OTHER_TYPE} end
local verbs = ({hash = {get = 'HMGET', add = 'HSET', remove = 'HDEL'}, set = {get = 'SMISMEMBER', add = 'SADD', remove = 'SREM'},
  zset = {get = 'ZMSCORE', add = 'ZADD', remove = 'ZREM'}})[kind]

local function names() return unpack(ARGV, NAMES + 1, NAMES + n) end

-- onKey is redis.call on the key. If that is in parts, its form runs the command; see form.ScriptRunner.
local function onKey(command, ...)
  if not inParts then return redis.call(command, key, ...) end
  local reply = inParts(command, ...)
  if type(reply) == 'table' and reply.err then error(reply.err, 0) end
  return reply
end


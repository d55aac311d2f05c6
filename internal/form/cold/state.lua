-- The steps of an archive run or a restore. KEYS: the key, its state, its graves.
-- ARGV: verb, the run's token, and the verb's own. Reply: {OK or why nothing was done, values...}
local OK, TAKEN, OTHER_TYPE, BEHIND = 0, 1, 2, 3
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
if field('owner') ~= ARGV[2] then return {TAKEN} end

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

-- The rest take: type, the end of a list, two arguments of their own, and names each with a value.
local kind, atHead, inParts = ARGV[3], ARGV[4] == 'head', KEYS.onKey
local found = inParts and kind or redis.call('TYPE', key).ok
if found ~= kind and found ~= 'none' and kind ~= 'dump' then return {OTHER_TYPE} end
local verbs = ({hash = {get = 'HMGET', add = 'HSET', remove = 'HDEL'}, set = {get = 'SMISMEMBER', add = 'SADD', remove = 'SREM'},
  zset = {get = 'ZMSCORE', add = 'ZADD', remove = 'ZREM'}})[kind]
local n, names, values = (#ARGV - 6) / 2, {}, {}
for i = 1, n do names[i], values[i] = ARGV[5 + 2 * i], ARGV[6 + 2 * i] end

-- onKey is redis.call on the key. If that is in parts, its form runs the command; see form.ScriptRunner.
local function onKey(command, ...)
  if not inParts then return redis.call(command, key, ...) end
  local reply = inParts(command, ...)
  if type(reply) == 'table' and reply.err then error(reply.err, 0) end
  return reply
end

if verb == 'move' then -- 1 if fields with a TTL go too, or else 0; then where, as for isAt
  if not isAt(ARGV[6]) then return {BEHIND} end
  local flags = {}
  for i = 1, n do flags[i] = '0' end
  if found == 'none' or number('floor') >= number('seq') then -- the key was deleted
  elseif kind == 'list' then
    local items, same = onKey('LRANGE', atHead and 0 or -n, atHead and n - 1 or -1), 0
    while same < #items and items[atHead and same + 1 or #items - same] == values[same + 1] do
      same = same + 1
      flags[same] = '1'
    end
    if same > 0 then onKey('LTRIM', atHead and same or 0, atHead and -1 or -same - 1) end
  elseif not verbs then
    if onKey(kind == 'string' and 'GET' or 'DUMP') == values[1] then
      if type(redis.pcall('UNLINK', key)) == 'table' then onKey('DEL') end
      flags[1] = '1'
    end
  else
    local now, going = onKey(verbs.get, unpack(names)), {}
    local ttls = kind == 'hash' and ARGV[5] == '0' and not inParts and redis.pcall('HPTTL', key, 'FIELDS', n, unpack(names)) or {}
    if ttls.err and not string.find(ttls.err, 'Unknown') then
      return redis.error_reply('ERR cannot tell whether fields have TTLs of their own; allow this user HPTTL')
    end
    for i = 1, n do
      local same = now[i] == values[i] or now[i] == 1 or kind == 'zset' and now[i] and tonumber(now[i]) == tonumber(values[i])
      if same and (ttls[i] or -1) < 0 then flags[i], going[#going + 1] = '1', names[i] end
    end
    if #going > 0 then onKey(verbs.remove, unpack(going)) end
  end
  flags = table.concat(flags)
  redis.call('HSET', state, 'receipt', field('receipt') .. flags)
  return {OK, flags}
end

-- give: the arguments are the TTL, and "seq given floor". Reply: how many were added.
local ttl, seq, given, floor = ARGV[5], string.match(ARGV[6], '(%d+) (%d+) (%d+)')
if kind == 'list' and given ~= '0' and (field('giving') ~= seq or field('given') ~= given) then return {BEHIND} end
if (kind == 'string' or kind == 'dump') and found ~= 'none' then return {OTHER_TYPE} end
local added, created = n, found == 'none'
if number('floor') > tonumber(floor) then -- a client has deleted the key meanwhile
  added = 0
elseif kind == 'list' then
  created = onKey(atHead and 'LPUSH' or 'RPUSH', unpack(values)) == n
elseif kind == 'string' then
  onKey('SET', values[1])
elseif kind == 'dump' then
  onKey('RESTORE', 0, values[1])
else
  local now, words = onKey(verbs.get, unpack(names)), {}
  local buried = kind == 'hash' and redis.call('HMGET', graves, unpack(names)) or {}
  for i = 1, n do
    if (not now[i] or now[i] == 0) and tonumber(buried[i] or 0) < tonumber(seq) then
      if kind == 'zset' then words[#words + 1] = values[i] end
      words[#words + 1] = names[i]
      if kind == 'hash' then words[#words + 1] = values[i] end
    end
  end
  added = #words > 0 and onKey(verbs.add, unpack(words)) or 0
end
if created and ttl ~= '0' then onKey('PEXPIRE', ttl) end
redis.call('HSET', state, 'giving', seq, 'given', given + n)
return {OK, added}

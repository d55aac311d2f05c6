-- Runs a command on fields of a hash as if those in the archive were still there.
-- KEYS: the key, its state, its graves.
-- ARGV: the state's gen when the archive was asked, or ""; the command; how many fields; the fields;
--   the command's last argument, or ""; then, if it was asked, four items for each field: the number
--   and value of its newest settled row (0 if none), and its place (0 if none) and value in the open batch.
-- Reply: {0, the command's reply}, or {1, gen, seq} if the archive must be asked first.
local key, state, graves, verb, n = KEYS[1], KEYS[2], KEYS[3], ARGV[2], tonumber(ARGV[3])
local format, through, gen, seq, floor = unpack(redis.call('HMGET', state, 'format', 'through', 'gen', 'seq', 'floor'))
if format and format ~= '1' then return redis.error_reply('ERR the archive of this key has a newer format; upgrade keytamer') end
floor = tonumber(floor or 0)
local any = through and floor < tonumber(seq)

if verb == 'DEL' or verb == 'UNLINK' then
  local found = redis.call(verb, key)
  if not any then return {0, found} end
  redis.call('HSET', state, 'floor', seq)
  redis.call('UNLINK', graves)
  return {0, 1}
end

local values = redis.pcall('HMGET', key, unpack(ARGV, 4, 3 + n))
if values.err then return values end
local live, buried = values[1], {}
for i = 1, any and n or 0 do
  if not values[i] or verb == 'HDEL' then
    if ARGV[1] ~= gen then return {1, gen, seq} end
    local at = n + 1 + 4 * i
    local row, value, place = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
    if place > 0 and string.sub(redis.call('HGET', state, 'receipt'), place, place) == '1' then row, value = seq, ARGV[at + 3] end
    if tonumber(row) > math.max(floor, redis.call('HGET', graves, ARGV[3 + i]) or 0) then
      values[i], buried[i] = values[i] or value, row
    end
  end
end

local field, value = ARGV[4], values[1]
if verb == 'HMGET' then return {0, values} end
if verb == 'HGET' then return {0, value} end
if verb == 'HEXISTS' then return {0, value and 1 or 0} end
if verb == 'HSTRLEN' then return {0, value and #value or 0} end
if verb == 'HSETNX' and value then return {0, 0} end
if verb == 'HDEL' then
  local removed, seen = 0, {}
  redis.call('HDEL', key, unpack(ARGV, 4, 3 + n))
  for i = 1, n do
    field = ARGV[3 + i]
    if buried[i] then redis.call('HSET', graves, field, buried[i]) end
    if values[i] and not seen[field] then removed, seen[field] = removed + 1, true end
  end
  return {0, removed}
end
local reply = value and not live and redis.pcall('HSET', key, field, value)
if type(reply) ~= 'table' then reply = redis.pcall(verb, key, field, ARGV[5]) end
if type(reply) == 'table' then return reply end
if verb == 'HINCRBY' then reply = redis.call('HGET', key, field) end -- Lua rounds integers above 2^53
return {0, reply}

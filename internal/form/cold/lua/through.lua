-- Runs a command on fields of a hash as if those in the archive were still there.
-- KEYS: the key, its state, its graves.
-- ARGV: the state's gen when the archive was asked, or ""; the command; how many fields; the fields;
--   the command's last argument, or ""; then, if it was asked, four items for each field: the number
--   and value of its newest settled row (0 if none), and its place (0 if none) and value in the open batch.
--   For DEL and UNLINK the last argument is the anchor that may be deleted, if any.
-- Reply: {0, the command's reply}; {1, gen, seq} if the archive must be asked first; or {2, the anchor} if the key is in parts.
local key, state, graves, verb, n = KEYS[1], KEYS[2], KEYS[3], ARGV[2], tonumber(ARGV[3])
local format, through, gen, seq, floor = unpack(redis.call('HMGET', state, 'format', 'through', 'gen', 'seq', 'floor'))
if format and format ~= '1' then return redis.error_reply('ERR the archive of this key has a newer format; upgrade keytamer') end
floor = tonumber(floor or 0)
local any = through and floor < tonumber(seq)

-- If the key is split, its form runs the commands; see form.ScriptRunner.
local onKey = KEYS.onKey or function(command, ...) return redis.pcall(command, key, ...) end
local function anchor()
  return redis.call('TYPE', key).ok == 'string' and redis.call('GETRANGE', key, 0, 15) == '\0keytamer-split:' and redis.call('GET', key)
end

if verb == 'DEL' or verb == 'UNLINK' then
  local text = anchor()
  if text and text ~= ARGV[4] then return {2, text} end
  local found = redis.call(verb, key)
  if text then found = 0 end -- only the caller can tell whether the buckets had any field
  if not any then return {0, found} end
  redis.call('HSET', state, 'floor', seq)
  redis.call('UNLINK', graves)
  return {0, 1}
end

local values = onKey('HMGET', unpack(ARGV, 4, 3 + n))
if values.err then return not KEYS.onKey and anchor() and {2, ''} or values end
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
  local removed, seen, reply = 0, {}, onKey('HDEL', unpack(ARGV, 4, 3 + n))
  if type(reply) == 'table' then return reply end
  for i = 1, n do
    field = ARGV[3 + i]
    if buried[i] then redis.call('HSET', graves, field, buried[i]) end
    if values[i] and not seen[field] then removed, seen[field] = removed + 1, true end
  end
  return {0, removed}
end
local reply = value and not live and onKey('HSET', field, value)
if type(reply) ~= 'table' then reply = onKey(verb, field, ARGV[5]) end
if type(reply) == 'table' then return reply end
if verb == 'HINCRBY' then reply = onKey('HMGET', field)[1] end -- Lua rounds integers above 2^53
return {0, reply}

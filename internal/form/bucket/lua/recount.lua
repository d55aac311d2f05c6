-- Compares buckets with what their control key says of them, and brings its empty bits up to date.
-- KEYS: the control key; the buckets of one counter, or the whole bucket and then its side's other control keys.
-- ARGV: type; the counter's number, or nothing for the whole bucket; whose word to correct (Fix in Go).
-- Reply: {OK, whether they differed, whether they still do}
local FIX_FOLLOWER, FIX_ANY = '1', '2'
local verbs, group, control = VERBS[ARGV[1]], ARGV[2], KEYS[1]
local own, lost = unpack(redis.call('HMGET', control, 'own', 'lost'))
if not own then return {GONE} end

local serves, bytes, count, differs = own == '1', {}, 0, nil
for b = 2, group == '' and 2 or #KEYS do
  local card, at = redis.call(verbs.card, KEYS[b]), bit.rshift(b - 2, 3) + 1
  count, bytes[at] = count + card, (bytes[at] or 0) + (card == 0 and bit.lshift(1, (b - 2) % 8) or 0)
end
if group == '' then
  differs = count == 0 and not hasBit(emptyBits(control, ''), 0)
  for i = 3, #KEYS do serves = serves or redis.call('HGET', KEYS[i], 'own') == '1' end
else
  differs = count ~= tonumber(redis.call('HGET', control, 'n' .. group) or 0)
end

-- A user who may only read can still find out, so what merely saves or reports work may fail.
redis.pcall('HDEL', control, '') -- see allowWhenFull
if differs and not (ARGV[3] == FIX_ANY or ARGV[3] == FIX_FOLLOWER and not serves) then
  redis.pcall('HSET', control, 'lost', 'n' .. group)
  return {OK, 1, 1}
end
if differs and group ~= '' then redis.call('HSET', control, 'n' .. group, count) end
-- From here on the follower's buckets look sound, so it has to say that it is not until a clean verify.
if differs and not serves then redis.call('HSET', control, 'behind', now()) end
if lost == 'n' .. group then redis.pcall('HDEL', control, 'lost') end
local bits = string.char(unpack(bytes))
redis.pcall('HSET', control, 'e' .. group, bits .. string.rep('\0', 16 - #bits))
return {OK, differs and 1 or 0, 0}

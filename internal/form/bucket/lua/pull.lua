-- Reads elements for a copy or a comparison. KEYS: control key, journal, the control key with the empty bits, buckets.
-- ARGV: type; mode; for a copy a floor, and otherwise the server that must answer, if that matters; runs.
--   copy   as the owner, under a fresh number that is above floor
--   first  the same, and refused if a hash field has a TTL of its own
--   check  as the owner, changing nothing; also says which names are in the journal
--   look   on either side, changing nothing
-- Reply: {OK, seq, values, in journal, the server on which the control key is confirmed}
local mode, control = ARGV[2], KEYS[1]
local own, seq, server = unpack(redis.call('HMGET', control, 'own', 'seq', 'server'))
if not own then return {GONE} end
local copies = mode == 'copy' or mode == 'first'
if inDoubt(control, server) or not copies and ARGV[3] ~= '' and ARGV[3] ~= (server or history()) then return {DOUBT} end
if own ~= '1' and mode ~= 'look' then return {NOTOWNER} end

local refusal, values, names = fetch(mode, KEYS[3], 4, #KEYS, 4)
if refusal then return refusal end
local listed = mode == 'check' and #names > 0 and redis.call('ZMSCORE', KEYS[2], unpack(names)) or {}
for i = 1, #listed do listed[i] = listed[i] and 1 or 0 end

seq = tonumber(seq)
if copies then
  seq = math.max(seq, tonumber(ARGV[3])) + 1
  allowWhenFull(control)
  redis.call('HSET', control, 'seq', seq)
end
return {OK, seq, values, listed, server or ''}

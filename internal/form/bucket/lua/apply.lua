-- Writes pulled elements to a follower. KEYS: control key, the control key with the empty bits, buckets.
-- ARGV: type; the pull's number; the owner's seq when these were its whole journal, or 0; 1 if they
-- come from the journal; the server that they come from; each run's head; then for each run how many
-- arguments add, how many remove, and those arguments.
-- Reply: {OK, the server on which the control key is confirmed}
-- REFUSED carries seq, and the owner's seq when its whole journal was last listed and then copied.
local control = KEYS[1]
local own, seq, synced, server = unpack(redis.call('HMGET', control, 'own', 'seq', 'synced', 'server'))
if not own then return {GONE} end
if not hears(control, ARGV[5]) then return {DOUBT} end
if own == '1' then return {NOTOWNER} end -- not a follower: the lane has flipped since the pull
if tonumber(ARGV[2]) <= tonumber(seq) then return {REFUSED, tonumber(seq), tonumber(synced) or 0} end
local refusal, absent = firstUnsure(KEYS[2], 3, 6)
if refusal then return refusal end

-- Full memory stops a backfill at the HSET, but not the journal: a rollback has to drain it.
if ARGV[4] == '1' then allowWhenFull(control) end
redis.call('HSET', control, 'seq', ARGV[2])
local at = 6 + #KEYS - 2
for b = 3, #KEYS do
  local removes = at + 2 + ARGV[at]
  local stop = removes + ARGV[at + 1]
  store(control, KEYS[2], b, ARGV[b + 3], absent[b], {unpack(ARGV, at + 2, removes - 1)}, {unpack(ARGV, removes, stop - 1)})
  at = stop
end
if tonumber(ARGV[3]) > (tonumber(synced) or 0) then redis.call('HSET', control, 'synced', ARGV[3]) end
return {OK, server or ''}

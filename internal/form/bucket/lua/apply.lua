-- Writes pulled elements to a follower. KEYS: guard, buckets.
-- ARGV: type; the pull's number; the owner's seq when these were its whole journal, or 0; 1 if they
-- come from the journal; then for each bucket its counter's name, how many arguments add, how many
-- remove, and those arguments.
-- A refusal carries seq, and the owner's seq when its whole journal was last listed and then copied.
local verbs, guard = VERBS[ARGV[1]], KEYS[1]
local own, seq, synced = unpack(redis.call('HMGET', guard, 'own', 'seq', 'synced'))
if not own then return {GONE} end
if own == '1' then return {NOTOWNER} end -- not a follower: the lane has flipped since the pull
if tonumber(ARGV[2]) <= tonumber(seq) then return {REFUSED, tonumber(seq), tonumber(synced) or 0} end

-- Full memory stops a backfill at the HSET, but not the journal: a rollback has to drain it.
if ARGV[4] == '1' then allowWhenFull(guard) end
redis.call('HSET', guard, 'seq', ARGV[2])
local at = 5
for b = 2, #KEYS do
  local counter, adds, removes, change = ARGV[at], tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2]), 0
  at = at + 3
  if adds > 0 then change = redis.call(verbs.add, KEYS[b], unpack(ARGV, at, at + adds - 1)) end
  at = at + adds
  if removes > 0 then change = change - redis.call(verbs.remove, KEYS[b], unpack(ARGV, at, at + removes - 1)) end
  at = at + removes
  if change ~= 0 and counter ~= '' then redis.call('HINCRBY', guard, counter, change) end
end
if tonumber(ARGV[3]) > (tonumber(synced) or 0) then redis.call('HSET', guard, 'synced', ARGV[3]) end
return {OK}

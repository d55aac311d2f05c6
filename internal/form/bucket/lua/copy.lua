-- Does a pull, its apply and its ack in one step, for a key whose sides share a slot. No failover can part them.
-- KEYS: the owner's control key, its journal, and the key with its empty bits; the follower's control key, and the key with
--   its empty bits; the owner's buckets; the follower's buckets.
-- ARGV: type; "copy" or "first", as in pull.lua; 1 if the names come from the journal; how many buckets
--   are the owner's; the head of each of the follower's runs; the owner's runs.
-- Reply: {OK, how many of the names it has copied}
local control, follower, firstTarget = KEYS[1], KEYS[4], 6 + ARGV[4]
local own, seq = unpack(redis.call('HMGET', control, 'own', 'seq'))
local followerOwns, followerSeq = unpack(redis.call('HMGET', follower, 'own', 'seq'))
if not own or not followerOwns then return {GONE} end
if own ~= '1' or followerOwns == '1' then return {NOTOWNER} end

local refusal, absent = firstUnsure(KEYS[5], firstTarget, 5)
if refusal then return refusal end
local refused, values, names = fetch(ARGV[2], KEYS[3], 6, firstTarget - 1, 6 + #KEYS - firstTarget)
if refused then return refused end

-- Full memory stops a backfill at the HSET, but not the journal: a rollback has to drain it.
if ARGV[3] == '1' then allowWhenFull(control) end
seq = math.max(seq, followerSeq) + 1
redis.call('HSET', control, 'seq', seq)
redis.call('HSET', follower, 'seq', seq)
local from, isHash, isSet = 1, ARGV[1] == 'hash', ARGV[1] == 'set'
for b = firstTarget, #KEYS do
  local head, adds, removes, n = ARGV[5 + b - firstTarget], {}, {}, 0
  local to = math.min(from + parseRun(head) - 1, #names)
  for i = from, to do
    if not values[i] then
      removes[#removes + 1] = names[i]
    elseif isHash then
      adds[n + 1], adds[n + 2], n = names[i], values[i], n + 2
    elseif isSet then
      adds[n + 1], n = names[i], n + 1
    else
      adds[n + 1], adds[n + 2], n = values[i], names[i], n + 2
    end
  end
  store(follower, KEYS[5], b, head, absent[b], adds, removes)
  from = to + 1
end
if ARGV[3] == '1' then redis.call('ZREM', KEYS[2], unpack(names)) end
return {OK, #names}

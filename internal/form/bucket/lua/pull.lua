-- Reads elements for a copy or a comparison. KEYS: guard, journal, buckets.
-- ARGV: mode, type, floor; then for each bucket a count and that many names.
--   copy   as the owner, under a fresh number that is above floor
--   first  the same, and refused if a hash field has a TTL of its own
--   check  as the owner, changing nothing; also says which names are in the journal
--   look   on either side, changing nothing
-- Reply: {OK, seq, values, in journal}. Values stop early once they add up to MAX_BYTES.
local MAX_BYTES = 262144
local mode, verbs, guard = ARGV[1], VERBS[ARGV[2]], KEYS[1]
local own, seq = unpack(redis.call('HMGET', guard, 'own', 'seq'))
if not own then return {GONE} end
if own ~= '1' and mode ~= 'look' then return {NOTOWNER} end

local values, listed, n, bytes = {}, {}, 0, 0
local at, chunk = 4, 4 -- chunks grow, so that a few huge values cannot come in one call
for b = 3, #KEYS do
  local from, stop = at + 1, at + ARGV[at]
  while from <= stop and bytes < MAX_BYTES do
    local to = math.min(stop, from + chunk - 1)
    if mode == 'first' then
      for i, ttl in ipairs(redis.call('HTTL', KEYS[b], 'FIELDS', to - from + 1, unpack(ARGV, from, to))) do
        if ttl >= 0 then return {REFUSED, ARGV[from + i - 1]} end
      end
    end
    local got = redis.call(verbs.get, KEYS[b], unpack(ARGV, from, to))
    local scores = mode == 'check' and redis.call('ZMSCORE', KEYS[2], unpack(ARGV, from, to))
    for i = 1, #got do
      local value = got[i]
      if value == 0 then value = false elseif value == 1 then value = '' end -- a set's member
      n = n + 1
      values[n] = value
      if value then bytes = bytes + #value end
      if scores then listed[n] = scores[i] and 1 or 0 end
    end
    from, chunk = to + 1, math.min(chunk * 4, 64)
  end
  at = stop + 1
end

seq = tonumber(seq)
if mode == 'copy' or mode == 'first' then
  seq = math.max(seq, tonumber(ARGV[3])) + 1
  allowWhenFull(guard)
  redis.call('HSET', guard, 'seq', seq)
end
return {OK, seq, values, listed}

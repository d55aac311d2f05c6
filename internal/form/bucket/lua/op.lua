-- Runs steps, each a command on one element, if this side owns every lane that they need.
-- KEYS: each lane's guard; each lane's journal, if a step may need it; then the buckets.
-- ARGV[1]: six bytes: the lanes; whether a step writes; the deadline that the caller counts on;
--   the index in ARGV of the first step; how many KEYS come before the buckets; whether one guard
--   speaks for all. That is so for a key at rest in one slot: a push changes all its guards in one
--   step, and no lane can be given up before a push has turned dual write on.
-- A step: a header, then the command and its arguments but for the key. The header is five
--   bytes (lane, bucket, effect, arguments, which of them is the element) and a counter's name.
-- Reply: {OK, whether the key may have lost its last element while it has a deadline, replies...}
local READS, ADDS, REMOVES, MAY_ADD = 0, 1, 2, 3
local NO_DEADLINE, SOME_DEADLINE = 1, 2
local KEYS, ARGV, call, pcall, byte = KEYS, ARGV, redis.call, redis.pcall, string.byte
local lanes, writes, deadline, at, buckets, alike = byte(ARGV[1], 1, 6)

local guards, time = {}, nil
for l = 1, alike == 1 and 1 or lanes do
  local g = writes + alike > 0 and call('HMGET', KEYS[l], 'own', 'expireAt', 'frozenUntil', 'dual', 'seq', 'ttl')
    or call('HMGET', KEYS[l], 'own', 'expireAt')
  if not g[1] then return {GONE, l} end
  if alike == 1 and (g[4] ~= '0' or call('EXISTS', unpack(KEYS, 1, lanes)) < lanes) then return {STALE, l} end
  if g[2] ~= '0' then
    time = time or now()
    if deadline == NO_DEADLINE or time > tonumber(g[2]) then return {STALE, l} end
  elseif deadline == SOME_DEADLINE then
    return {STALE, l}
  end
  if g[1] ~= '1' then return {NOTOWNER, l, tonumber(call('HGET', KEYS[l], 'seq'))} end
  if writes == 1 and g[3] ~= '0' then
    time = time or now()
    if g[3] - time > 0 and g[3] - time <= FREEZE_MS then return {FROZEN, l} end
  end
  guards[l] = g
end

local replies, n = {OK, 0}, 2
while ARGV[at] do
  local head, verb = ARGV[at], ARGV[at + 1]
  local l, b, effect, argc, element = byte(head, 1, 5)
  local first, last = at + 2, at + 1 + argc
  local bucket, guard, reply = KEYS[buckets + b], guards[l] or guards[1], nil
  if effect > MAY_ADD then
    reply = wide.run(verb, first, last)
  elseif wide and wide.deleted then
    bucket, effect = wide.key, READS -- from here on it is an ordinary key
  elseif effect ~= READS and guard[4] == '1' then
    -- The journal comes first, because a script that fails is not undone.
    reply = pcall('ZADD', KEYS[lanes + l], guard[5], ARGV[at + 1 + element])
    if type(reply) ~= 'table' then reply = nil end
  end

  if not reply then
    local card = effect == MAY_ADD and #head > 5 and (byte(verb) == 72 and 'HLEN' or 'ZCARD')
    local before = card and call(card, bucket)
    reply = pcall(verb, bucket, unpack(ARGV, first, last))
    if effect ~= READS and type(reply) ~= 'table' then
      local change = card and call(card, bucket) - before or effect == ADDS and reply or effect == REMOVES and -reply or 0
      if change ~= 0 then
        local left = #head > 5 and call('HINCRBY', KEYS[l], string.sub(head, 6), change)
        -- The whole layout has no counters, and its bucket also holds lanes that it only follows.
        if change < 0 and (left == 0 or not left) then
          if wide then wide.removed() elseif guard[2] ~= '0' then replies[2] = 1 end
        end
      end
    end
    if effect ~= READS and guard[6] and guard[4] == '0' then call('PEXPIRE', bucket, guard[6]) end -- see group.lua
    if verb == 'HINCRBY' and type(reply) == 'number' then
      reply = call('HGET', bucket, ARGV[first]) -- Lua rounds integers above 2^53
    end
  end
  n, at = n + 1, last + 1
  replies[n] = reply
end
if wide and wide.deleted then replies[2] = 1 end
return replies

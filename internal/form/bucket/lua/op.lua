-- Runs steps, each a command on one element, if this side owns every lane that they need.
-- KEYS: a guard and a journal for each lane, then the buckets.
-- ARGV[1]: four bytes: the lanes; whether a step writes; whether the caller counts on there
--   being no deadline; the index in ARGV of the first step.
-- A step: a header, then the command and its arguments but for the key. The header is five
--   bytes (lane, bucket, effect, arguments, which of them is the element) and a counter's name.
-- Reply: {OK, whether the key may have lost its last element while it has a deadline, replies...}
local READS, ADDS, REMOVES, MAY_ADD = 0, 1, 2, 3
local lanes, writes, noDeadline, at = string.byte(ARGV[1], 1, 4)

local guards = {}
for l = 1, lanes do
  local g = redis.call('HMGET', KEYS[2 * l - 1], 'own', 'seq', 'dual', 'frozenUntil', 'expireAt', 'ttl')
  if not g[1] then return {GONE, l} end
  if g[5] ~= '0' and (noDeadline == 1 or now() > tonumber(g[5])) then return {STALE, l} end
  if g[1] ~= '1' then return {NOTOWNER, l, tonumber(g[2])} end
  if writes == 1 and g[4] ~= '0' then
    local left = g[4] - now()
    if left > 0 and left <= FREEZE_MS then return {FROZEN, l} end
  end
  guards[l] = g
end

local replies, n = {OK, 0}, 2
while ARGV[at] do
  local head, verb = ARGV[at], ARGV[at + 1]
  local l, b, effect, argc, element = string.byte(head, 1, 5)
  local first, last = at + 2, at + 1 + argc
  local bucket, reply = KEYS[2 * lanes + b], nil
  if effect > MAY_ADD then
    reply = wide.run(verb, first, last)
  elseif wide and wide.deleted then
    bucket, effect = wide.key, READS -- from here on it is an ordinary key
  elseif effect ~= READS and guards[l][3] == '1' then
    -- The journal comes first, because a script that fails is not undone.
    reply = redis.pcall('ZADD', KEYS[2 * l], guards[l][2], ARGV[at + 1 + element])
    if type(reply) ~= 'table' then reply = nil end
  end

  if not reply then
    local card = effect == MAY_ADD and #head > 5 and (string.byte(verb) == 72 and 'HLEN' or 'ZCARD')
    local before = card and redis.call(card, bucket)
    reply = redis.pcall(verb, bucket, unpack(ARGV, first, last))
    if effect ~= READS and type(reply) ~= 'table' then
      local change = card and redis.call(card, bucket) - before or effect == ADDS and reply or effect == REMOVES and -reply or 0
      if change ~= 0 then
        local left = #head > 5 and redis.call('HINCRBY', KEYS[2 * l - 1], string.sub(head, 6), change)
        -- The whole layout has no counters, and its bucket also holds lanes that it only follows.
        if change < 0 and (left == 0 or not left) then
          if wide then wide.removed() elseif guards[l][5] ~= '0' then replies[2] = 1 end
        end
      end
    end
    if effect ~= READS and guards[l][6] and guards[l][3] == '0' then redis.call('PEXPIRE', bucket, guards[l][6]) end -- see group.lua
    if verb == 'HINCRBY' and type(reply) == 'number' then
      reply = redis.call('HGET', bucket, ARGV[first]) -- Lua rounds integers above 2^53
    end
  end
  n, at = n + 1, last + 1
  replies[n] = reply
end
if wide and wide.deleted then replies[2] = 1 end
return replies

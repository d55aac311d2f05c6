-- KEYS: the index, the original key, then the verb's own. ARGV: verb, signature, "head" or "tail" for
-- the original list's newest end, then the verb's own.
local index, original, verb, signature = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local isFeed, atHead = string.find(signature, '^1 feed'), ARGV[3] == 'head'
local stored = redis.call('ZRANGE', index, 0, 0)[1]
if stored and stored ~= signature then
  return redis.error_reply('KTWINDOW the windows are kept as "' .. stored .. '" and not as "' .. signature .. '"; use the same kind, period and zone everywhere')
end

local function reversed(items)
  local out = {}
  for i = 1, #items do out[i] = items[#items + 1 - i] end
  return out
end
-- newest returns up to n elements, newest first.
local function newest(key, n)
  if not isFeed then return redis.call('ZREVRANGE', key, 0, n - 1, 'WITHSCORES') end
  if key ~= original or atHead then return redis.call('LRANGE', key, 0, n - 1) end
  return reversed(redis.call('LRANGE', key, -n, -1))
end

if verb == 'latest' then -- n, oldest, how many windows were asked for, their labels. KEYS: those windows
  local n, asked = tonumber(ARGV[4]), tonumber(ARGV[6])
  local labels = redis.call('ZREVRANGEBYSCORE', index, '+inf', ARGV[5], 'LIMIT', 0, asked)
  if table.concat(labels, ' ') ~= table.concat(ARGV, ' ', 7) then return {1, labels} end
  local out, seen, width = {}, {}, isFeed and 1 or 2
  for w = 3, #KEYS + (#labels < asked and 1 or 0) do
    local items = newest(KEYS[w] or original, isFeed and n - #out or n)
    for i = 1, #items, width do
      if isFeed or not seen[items[i]] then
        seen[items[i]], out[#out + 1] = true, items[i]
        if not isFeed then out[#out + 1] = items[i + 1] end
        if #out == n * width then return {0, out} end
      end
    end
  end
  if #labels < asked then return {0, out} end
  return {2, redis.call('ZREVRANGEBYSCORE', index, '+inf', ARGV[5], 'LIMIT', 0, 4 * asked)}
end

if verb == 'rollup' then -- KEYS: pending
  local points = redis.call('ZRANGE', KEYS[3], 0, 127, 'WITHSCORES')
  for i = 1, #points, 2 do
    redis.call('ZINCRBY', original, points[i + 1], points[i])
    redis.call('ZREM', KEYS[3], points[i])
  end
  return {#points / 2, redis.call('ZCARD', KEYS[3])}
end

local window, label = KEYS[3], ARGV[4]

if verb == 'gather' then -- label, n: moves a window's oldest elements to the original
  local n, items = tonumber(ARGV[5]), nil
  if isFeed then
    items = reversed(redis.call('LRANGE', window, -n, -1))
    if #items > 0 then
      redis.call(atHead and 'LPUSH' or 'RPUSH', original, unpack(items))
      redis.call('LTRIM', window, 0, -#items - 1)
    end
  else
    items = redis.call('ZRANGE', window, 0, n - 1, 'WITHSCORES')
    for i = 1, #items, 2 do redis.call('ZADD', original, items[i + 1], items[i]) end
    redis.call('ZREMRANGEBYRANK', window, 0, n - 1)
  end
  if redis.call('EXISTS', window) == 0 and redis.call('ZREM', index, label) and redis.call('ZCARD', index) == 1 then
    redis.call('DEL', index)
  end
  return {isFeed and #items or #items / 2, #table.concat(items)}
end

-- The rest write to one window: label, number, when it expires or 0, the oldest number to keep, then their own.
local expireAt, first, reply = tonumber(ARGV[6]), 8, 0
local left = expireAt - now()
if expireAt > 0 and left <= 0 then return -1 end

if verb == 'add' and isFeed then
  reply = redis.call('LPUSH', window, unpack(ARGV, first))
elseif verb == 'add' then -- score, member
  reply = redis.call('ZADD', window, ARGV[first], ARGV[first + 1])
elseif verb == 'score' then -- points, member. KEYS: the window, and perhaps pending
  reply = redis.call('ZINCRBY', window, ARGV[first], ARGV[first + 1])
  if KEYS[4] then redis.call('ZINCRBY', KEYS[4], ARGV[first], ARGV[first + 1]) end
elseif isFeed then -- deal: the original's newest items
  local items = newest(original, #ARGV - first + 1)
  while items[reply + 1] and items[reply + 1] == ARGV[first + reply] do reply = reply + 1 end
  if reply == 0 then return 0 end
  redis.call('RPUSH', window, unpack(items, 1, reply))
  redis.call('LTRIM', original, atHead and reply or 0, atHead and -1 or -reply - 1)
else -- deal: members, each with the score that it must still have
  for i = first, #ARGV, 2 do
    local score = redis.call('ZSCORE', original, ARGV[i])
    if score and tonumber(score) == tonumber(ARGV[i + 1]) then
      redis.call('ZADD', window, 'NX', score, ARGV[i])
      reply = reply + redis.call('ZREM', original, ARGV[i])
    end
  end
  if reply == 0 then return 0 end
end

if redis.call('ZADD', index, '-inf', signature, ARGV[5], label) > 0 then
  redis.call('ZREMRANGEBYSCORE', index, 0, '(' .. ARGV[7])
end
if expireAt == 0 then
  redis.call('PERSIST', window)
  redis.call('PERSIST', index)
else
  redis.call('PEXPIREAT', window, ARGV[6])
  local has = redis.call('PTTL', index)
  if not stored or has >= 0 and has < left then redis.call('PEXPIREAT', index, ARGV[6]) end
end
return reply

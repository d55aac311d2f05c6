-- Reads a page of a sorted set, between two members that need not be there any more.
-- ARGV: 1 to go backwards; 1 for scores; the most members; 1 to include the first; the name and score of the first and of the last.
-- Reply: {length, members before the page, members up to the last, the page, the score of the page's last member}.
local reverse = ARGV[1] == '1'
local RANGE = reverse and 'ZREVRANGE' or 'ZRANGE'
local length = redis.pcall('ZCARD', key)
if type(length) == 'table' then return length end

local function precedes(x, y) -- by bytes; Lua's own < follows the locale
  if reverse then x, y = y, x end
  for i = 1, math.min(#x, #y) do
    local c, d = string.byte(x, i), string.byte(y, i)
    if c ~= d then return c < d end
  end
  return #x < #y
end

-- place returns how many members come before a name at a score, and 1 if it is there itself.
local function place(name, score)
  local now = redis.call('ZSCORE', key, name)
  if now and (now == score or tonumber(now) == tonumber(score)) then return redis.call(reverse and 'ZREVRANK' or 'ZRANK', key, name), 1 end
  local low = reverse and redis.call('ZCOUNT', key, '(' .. score, '+inf') or redis.call('ZCOUNT', key, '-inf', '(' .. score)
  local high = low + redis.call('ZCOUNT', key, score, score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if precedes(redis.call(RANGE, key, whole(middle), whole(middle))[1], name) then low = middle + 1 else high = middle end
  end
  return low, 0
end

local from, firstIsThere = place(ARGV[5], ARGV[6])
local to, lastIsThere = place(ARGV[7], ARGV[8])
from, to = ARGV[4] == '1' and from or from + firstIsThere, to + lastIsThere
if from >= to then return {length, from, to, {}, ''} end
local start, stop = whole(from), whole(math.min(to, from + ARGV[3]) - 1)
if ARGV[2] == '1' then
  local items = redis.call(RANGE, key, start, stop, 'WITHSCORES')
  return {length, from, to, items, items[#items]}
end
local items = redis.call(RANGE, key, start, stop)
return {length, from, to, items, redis.call('ZSCORE', key, items[#items])}

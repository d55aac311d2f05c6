-- Finds a range of a sorted set. ARGV: 1 to go backwards; the most members, or -1; the edge at which it starts; that at which it ends; the script's own.
-- An edge is three words: "s" and a bound as ZCOUNT takes it, or "i" or "x" for a member that is included or left out, with its score and its name.
local reverse, count = ARGV[1] == '1', tonumber(ARGV[2])
local RANGE, RANK = reverse and 'ZREVRANGE' or 'ZRANGE', reverse and 'ZREVRANK' or 'ZRANK'
local START, END = reverse and '+inf' or '-inf', reverse and '-inf' or '+inf'
local length = redis.pcall('ZCARD', key)
if type(length) == 'table' then return length end

local function between(start, stop)
  if reverse then start, stop = stop, start end
  return redis.call('ZCOUNT', key, start, stop)
end

local function memberAt(rank) return redis.call(RANGE, key, whole(rank), whole(rank), 'WITHSCORES') end

-- place returns how many members come before a name at a score, and 1 if it is there itself.
local function place(score, name)
  local now = redis.call('ZSCORE', key, name)
  local there = now and (now == score or tonumber(now) == tonumber(score))
  local rank = there and may(RANK, key, name) and redis.pcall(RANK, key, name) -- the users of split keys need no right to it
  if type(rank) == 'number' then return rank, 1 end
  local low, high = between(START, '(' .. score), between(START, score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if namePrecedes(memberAt(middle)[1], name, reverse) then low = middle + 1 else high = middle end
  end
  return low, there and 1 or 0
end

-- The range has the ranks from one up to the other.
local from, to
if ARGV[3] == 's' then
  from = length - between(ARGV[4], END)
else
  local rank, there = place(ARGV[4], ARGV[5])
  from = ARGV[3] == 'x' and rank + there or rank
end
if ARGV[6] == 's' then
  to = between(START, ARGV[7])
else
  local rank, there = place(ARGV[7], ARGV[8])
  to = rank + there
end
to = math.max(from, count < 0 and to or math.min(to, from + count))

-- outline returns a digest of the range's ranks, and of its first and last member.
local function outline()
  if from == to then return '' end
  return redis.sha1hex(table.concat({from, to, table.concat(memberAt(from), ' '), table.concat(memberAt(to - 1), ' ')}, ' '))
end


-- Finds the elements that a command is about.
-- ARGV: the key's type; what the range goes by, which is rank, score, lex or nothing; 1 if it runs backwards; its two ends;
-- the most elements that one call may take; the most in a page; and the script's own.
local DONE, LONG, UNORDERED = 0, 1, 2
local PAGE_BYTES, MAX_BYTES = 262144, 4194304
local kind, by, reverse, from, to = ARGV[1], ARGV[2], ARGV[3] == '1', ARGV[4], ARGV[5]
local length = redis.pcall(({hash = 'HLEN', set = 'SCARD', zset = 'ZCARD', list = 'LLEN'})[kind], key)
if type(length) == 'table' then return length end

-- span returns how many elements come before the range, and how many are in it. Scores and names come with the lower one first.
local function span()
  if by == '' then return 0, length end
  if by == 'rank' then
    local start, stop = tonumber(from), tonumber(to)
    start, stop = start < 0 and math.max(0, length + start) or start, stop < 0 and length + stop or math.min(stop, length - 1)
    return start, math.max(0, stop - start + 1)
  end
  local count, open, rest = by == 'lex' and 'ZLEXCOUNT' or 'ZCOUNT', string.sub(from, 1, 1) == '(', string.sub(from, 2)
  local n, below = redis.call(count, key, from, to), 0
  if n > 0 and by == 'score' then
    below = redis.call(count, key, '-inf', open and rest or '(' .. from)
  elseif n > 0 and string.sub(from, 1, 1) ~= '-' then
    below = redis.call(count, key, '-', (open and '[' or '(') .. rest)
  end
  return reverse and length - below - n or below, n
end

-- pageFor returns nothing if one call may take n elements, and otherwise how many make a page. Their bytes are an estimate.
local function pageFor(n)
  local bytes = n > 1 and may('MEMORY', 'USAGE', key) and redis.pcall('MEMORY', 'USAGE', key)
  local each = type(bytes) == 'number' and bytes / length
  if n <= tonumber(ARGV[6]) and (not each or n * each <= MAX_BYTES) then return nil end
  return math.max(1, math.min(n - 1, ARGV[7], each and math.floor(PAGE_BYTES / each) or 32))
end

-- memberAt returns the name and the score of a member of a sorted set.
local function memberAt(rank)
  return redis.call(reverse and 'ZREVRANGE' or 'ZRANGE', key, whole(rank), whole(rank), 'WITHSCORES')
end

-- Among different scores, what a range by name takes depends on the shape of the server's skip list.
local function unordered() return by == 'lex' and memberAt(0)[2] ~= memberAt(length - 1)[2] end

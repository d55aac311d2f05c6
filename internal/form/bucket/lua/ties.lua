-- The order of a sorted set's members that have one score. Reverse is set if it is descending.

-- scoresBefore returns how many of a bucket's members have a score that comes before this one.
local function scoresBefore(bucket, reverse, score)
  return redis.call('ZCOUNT', bucket, reverse and '(' .. score or '-inf', reverse and '+inf' or '(' .. score)
end

-- tiesBefore returns how many members with this score come before the name, which need not be in the bucket.
-- Ahead is scoresBefore, if the caller has that.
local function tiesBefore(bucket, reverse, score, name, ahead)
  local low, high = 0, redis.call('ZCOUNT', bucket, score, score)
  ahead = ahead or high > 0 and scoresBefore(bucket, reverse, score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    local other = redis.call(reverse and 'ZREVRANGE' or 'ZRANGE', bucket, ahead + middle, ahead + middle)[1]
    if namePrecedes(other, name, reverse) then low = middle + 1 else high = middle end
  end
  return low
end


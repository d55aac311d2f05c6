-- Follows a page of a sorted set that was read by rank. ARGV: the command; three ranks.
-- Reply: {length, the name and score at each rank}.
local length = redis.pcall('ZCARD', key)
if type(length) == 'table' then return length end
local function at(rank) return redis.call(ARGV[1], key, rank, rank, 'WITHSCORES') end
return {length, at(ARGV[2]), at(ARGV[3]), at(ARGV[4])}

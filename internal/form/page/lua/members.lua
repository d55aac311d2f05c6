-- Reads the first page of a range; see edges.lua. Its own ARGV: the most members; 1 for scores.
-- Reply: {length, members before the range, members in it, the page, the page's last member with its score, the outline}.
if from == to then return {length, from, 0, {}, {}, ''} end
local stop = math.min(to, from + ARGV[9]) - 1
local page = {RANGE, key, whole(from), whole(stop), ARGV[10] == '1' and 'WITHSCORES' or nil}
return {length, from, to - from, redis.call(unpack(page)), memberAt(stop), outline()}

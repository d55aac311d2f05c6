-- Reply: the score of each member in ARGV as a range prints it, or an empty string if it has gone.
local scores = {}
for i, name in ipairs(ARGV) do scores[i] = redis.call('ZSCORE', key, name) or '' end
return scores

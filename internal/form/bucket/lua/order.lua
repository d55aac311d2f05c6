-- Reads the buckets of a sorted set by their order; see view.lua. No verb walks past the members that it
-- skips, so its cost grows with the number of buckets, and only with the logarithm of their size.
-- Every verb's arguments begin with: 1 if the order is descending; the bound at which the range starts; that at which it ends.
local reverse, from, to = ARGV[4] == '1', ARGV[5], ARGV[6]
local byRank, byScore = reverse and 'ZREVRANGE' or 'ZRANGE', reverse and 'ZREVRANGEBYSCORE' or 'ZRANGEBYSCORE'
local START, END = reverse and '+inf' or '-inf', reverse and '-inf' or '+inf'

local function between(bucket, start, stop)
  if reverse then start, stop = stop, start end
  return call('ZCOUNT', bucket, start, stop)
end

if verb == 'between' then
  local total = 0
  for b = first, last do total = total + between(KEYS[b], from, to) end
  return {OK, unsure, total}
end

-- before score name bucket: how many members of the range come before that one. Without a score it is
-- that of the name in the given bucket, which counts from 0. Reply: the number, and the score or nothing
if verb == 'before' then
  local score, name, total = ARGV[7], ARGV[8], 0
  if score == '' then score = call('ZSCORE', KEYS[first + ARGV[9]], name) end
  if not score then return {OK, unsure, 0, ''} end
  local below = '(' .. score
  for b = first, last do total = total + between(KEYS[b], from, below) + tiesBefore(KEYS[b], reverse, score, name) end
  return {OK, unsure, total, score}
end

-- heads tied name skip limit enough: up to limit members of each bucket, past the first skip of the range. If tied is 1,
-- the range starts among the members with the score from, at the name. Unless enough is 0, the caller wants only so many
-- in all, and later buckets leave out what is behind those. Reply: a list of members and scores for each bucket
local NEAR = 32 -- the server walks to an offset in a range by score, so a greater one goes by rank
local tied, name, skip, limit, enough = ARGV[7] == '1', ARGV[8], tonumber(ARGV[9]), ARGV[10], tonumber(ARGV[11])
local reply, scores, texts, sortAt = {OK, unsure}, {}, {}, enough
for b = first, last do
  local bucket, items = KEYS[b], nil
  local offset = tied and skip + tiesBefore(bucket, reverse, from, name) or skip
  if offset <= NEAR then
    items = call(byScore, bucket, from, to, 'WITHSCORES', 'LIMIT', offset == 0 and '0' or offset, limit)
  else
    local start = from == START and offset or call('ZCARD', bucket) - between(bucket, from, END) + offset
    local count = to == END and tonumber(limit) or math.min(limit, between(bucket, from, to) - offset)
    items = count > 0 and call(byRank, bucket, whole(start), whole(start + count - 1), 'WITHSCORES') or {}
  end
  reply[#reply + 1] = items
  if enough > 0 then
    for i = 2, #items, 2 do
      local score = reverse and -tonumber(items[i]) or tonumber(items[i])
      scores[#scores + 1], texts[score] = score, items[i]
    end
    if #scores >= sortAt and b < last then
      table.sort(scores)
      to, sortAt = texts[scores[enough]], enough * 1.5
      for i = #scores, enough + 1, -1 do scores[i] = nil end
    end
  end
end
return reply

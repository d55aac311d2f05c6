-- Picks elements at random, or reads members by name; see view.lua.
if verb == 'sizes' then -- the names of the counters that each control key has, unless a bucket is given. Reply: each count
  if first == last then return {OK, unsure, call(VERBS[ARGV[2]].card, KEYS[first])} end
  local reply = {OK, unsure}
  for l = 1, lanes do
    for _, count in ipairs(call('HMGET', KEYS[l], unpack(ARGV, 4))) do reply[#reply + 1] = tonumber(count) or 0 end
  end
  return reply
end

if verb == 'draw' then -- count values seed. An element may come more than once. Reply: a list for each bucket that has any
  local reply = {OK, unsure}
  math.randomseed(ARGV[6])
  draw(ARGV[2], {unpack(KEYS, first, last)}, tonumber(ARGV[4]), false, ARGV[5] == '1', function(_, items) reply[#reply + 1] = items end)
  return reply
end

if verb == 'lexcount' then -- min max
  local total = 0
  for b = first, last do total = total + call('ZLEXCOUNT', KEYS[b], ARGV[4], ARGV[5]) end
  return {OK, unsure, total}
end

-- lex reverse from to limit scores. Reply: for each bucket a list of names, and one of their scores if those are asked for
local reply = {OK, unsure}
for b = first, last do
  local names = call(ARGV[4] == '1' and 'ZREVRANGEBYLEX' or 'ZRANGEBYLEX', KEYS[b], ARGV[5], ARGV[6], 'LIMIT', 0, ARGV[7])
  reply[#reply + 1] = {names, ARGV[8] == '1' and #names > 0 and call('ZMSCORE', KEYS[b], unpack(names)) or {}}
end
return reply

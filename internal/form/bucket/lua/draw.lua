-- draw picks count elements of some buckets at random, each as likely as any other. If distinct is set none comes twice, and there may be fewer.
-- It gives take each bucket's number and its picks, each followed by its value or score if values is set.
local function draw(keyType, keys, count, distinct, values, take)
  local sizes, total = {}, 0
  for b, key in ipairs(keys) do
    sizes[b] = redis.call(VERBS[keyType].card, key)
    total = total + sizes[b]
  end
  if distinct or total == 0 then count = math.min(count, total) end
  -- Only the number of places that fall in each bucket is used. Floyd's method gives distinct ones in one pass.
  local places, taken = {}, {}
  for i = 1, count do
    local most = distinct and total - count + i or total
    local place = math.random(most)
    if distinct and taken[place] then place = most end
    places[i], taken[place] = place, true
  end
  table.sort(places)
  local verb, option = unpack(({hash = {'HRANDFIELD', 'WITHVALUES'}, set = {'SRANDMEMBER'}, zset = {'ZRANDMEMBER', 'WITHSCORES'}})[keyType])
  local at, passed = 1, 0
  for b, key in ipairs(keys) do
    local from = at
    passed = passed + sizes[b]
    while at <= count and places[at] <= passed do at = at + 1 end
    if at > from then take(b, redis.call(verb, key, distinct and at - from or from - at, unpack(values and {option} or {}))) end
  end
end


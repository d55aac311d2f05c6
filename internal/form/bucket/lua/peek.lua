-- Describes lanes, and with the anchor's fields is also a push. KEYS are a control key and a journal for each lane,
-- and then the anchor, if the push would end dual write in its slot.
-- ARGV: how many names to give from each journal; 1 if the key is fenced; [plan dual ttlRev expireAt [body]].
-- Reply: {OK, this server, the one that it has replaced, a control key...}. A control key is nil if it is missing,
-- 1 if its key has been deleted, and otherwise its FIELDS, the size of its journal, and the names.
local FIELDS = {'own', 'seq', 'since', 'plan', 'ttlRev', 'clash', 'expireAt', 'server', 'peer', 'suspect', 'behind', 'blind', 'lost'}
local names, fenced, plan = tonumber(ARGV[1]), ARGV[2] == '1', tonumber(ARGV[3])
-- The caller may have read the anchor on a deposed primary, whose heir is still in the move.
local keepsPlan = ARGV[7] and not string.find(tostring(redis.pcall('GET', KEYS[#KEYS])), ARGV[7], 1, true)
local id, replaced
if fenced then id, replaced = history() end

local reply = {OK, id or '', replaced or ''}
for i = 1, #KEYS - 1, 2 do
  local control = KEYS[i]
  local g = redis.call('HMGET', control, unpack(FIELDS))
  if g[1] then
    for f = 1, 7 do g[f] = tonumber(g[f]) or 0 end
    if plan and not keepsPlan and plan > g[4] then
      allowWhenFull(control)
      redis.call('HSET', control, 'plan', ARGV[3], 'dual', ARGV[4])
    end
    if plan and not keepsPlan and plan >= g[4] and not fenced and (g[8] or g[9]) then
      redis.call('HDEL', control, 'server', 'peer', 'deposed', 'copied', 'suspect', 'behind', 'blind')
      for f = 8, 12 do g[f] = false end
    end
    if plan and tonumber(ARGV[5]) > g[5] then
      allowWhenFull(control)
      redis.call('HSET', control, 'ttlRev', ARGV[5], 'expireAt', ARGV[6])
    end
    local lag = redis.call('ZCARD', KEYS[i + 1])
    g[#FIELDS + 1], g[#FIELDS + 2] = lag, names > 0 and lag > 0 and redis.call('ZRANGE', KEYS[i + 1], 0, names - 1) or {}
  end
  reply[#reply + 1] = g[1] and g or redis.call('HGET', control, 'deleted') == '1'
end
return reply

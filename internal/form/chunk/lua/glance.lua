-- Tells whether the string at KEYS[1], whose generation list is KEYS[2], needs no care, without counting as a use of it.
-- Reply: in how many milliseconds to glance again, 0 for never, or -1 if it needs care.
local HOUR, ENOUGH = 3600000, 30000
if redis.call('TYPE', KEYS[1]).ok ~= 'hash' then return -1 end
local fields = redis.call('HGETALL', KEYS[2])
if #fields ~= 2 or not string.find(fields[2], '^1 c ') then return -1 end
local left, covered = redis.call('PTTL', KEYS[1]), redis.call('PTTL', KEYS[2]) -- the generation list lasts as long as the chunks
-- An object's entry has the key's deadline. If the key has outlived that, a client without the rule has put it off.
if tonumber(string.match(fields[2], '"expireAt":([1-9]%d*)') or 2 ^ 53) < now() then return -1 end
if covered >= 0 and (left < 0 or covered < left + ENOUGH) then return -1 end
return math.min(left + 1, HOUR)

-- Reply: 1 if the string at KEYS[1] has the deadline in the record at KEYS[2], and so is that list's anchor and needs no care.
-- It does not read the anchor, which would count as a use of the list.
local at = tonumber(string.match(redis.call('GET', KEYS[2]) or '', ' (%d+)$') or -1)
local ttl = redis.call('PTTL', KEYS[1])
if ttl < 0 then return ttl == -1 and at == 0 and 1 or 0 end
return math.abs(math.min(now() + ttl, 2 ^ 53) - at) <= 50 and 1 or 0

-- Tells whether a key is alive, and at rest under the caller's plan; see plain.go. The reply is 1 or 0.
-- KEYS: a control key; the anchor, if it is in this slot. ARGV: the plan; the anchor's id.
local own, plan, expireAt, server = unpack(redis.call('HMGET', KEYS[1], 'own', 'plan', 'expireAt', 'server'))
if own ~= '1' or plan ~= ARGV[1] or server or expireAt ~= '0' and now() > tonumber(expireAt) then return 0 end
return (not KEYS[2] or anchorStands(KEYS[2], ARGV[2])) and 1 or 0

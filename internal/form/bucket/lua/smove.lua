-- One half of an SMOVE, on an ordinary set. It is a form.Share. ARGV: SREM or SADD; the member.
-- Reply: {0}, {1} if the source lacks the member, or {2} if the key is no set, and so may be an anchor.
local found = redis.pcall('SISMEMBER', KEYS[1], ARGV[2])
if type(found) == 'table' then return string.find(found.err, 'WRONGTYPE', 1, true) and {2} or found end
if ARGV[1] == 'SREM' and found == 0 then return {1} end
if not KEYS.dryRun then redis.call(ARGV[1], KEYS[1], ARGV[2]) end
return {0}

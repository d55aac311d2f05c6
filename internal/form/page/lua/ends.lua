-- Follows a page of a list. ARGV: how many items make an end. Reply: {length, head, tail}.
local length = redis.pcall('LLEN', key)
return type(length) == 'table' and length or {length, ends(tonumber(ARGV[1]))}

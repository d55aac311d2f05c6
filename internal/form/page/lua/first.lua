-- Runs a read if it is short, and otherwise says where its pages begin. Its own ARGV: offset; count, or -1; the command.
-- Reply: {DONE, the reply}, {UNORDERED}, or {LONG, length, elements before the range, in it, in a page, the type's own...}.
local first, n = span()
local offset, count = tonumber(ARGV[8]), tonumber(ARGV[9])
first, n = first + offset, math.max(0, n - offset)
local page = pageFor(count < 0 and n or math.min(n, count))
if not page or not may(unpack(ARGV, 10)) then -- the server refuses in its own words
  local reply = redis.pcall(unpack(ARGV, 10))
  return reply.err and reply or {DONE, reply}
end
if kind == 'list' then
  local items = redis.call('LRANGE', key, whole(first), whole(first + page - 1))
  return {LONG, length, first, n, page, items, {length, ends(math.min(page, 8))}}
end
if kind ~= 'zset' then return {LONG, length, first, n, page} end
if unordered() then return {UNORDERED} end
return {LONG, length, first, n, page, memberAt(first), memberAt(first + n - 1)}

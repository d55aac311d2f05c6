-- Takes some pending entries from an idle consumer, and removes it once it has none. It leaves one that has been given an entry meanwhile.
-- KEYS: the stream. ARGV: group, consumer, the least idle time in milliseconds, the most entries. Reply: {entries, 1 if it is removed}
local stream, group, consumer, ids = KEYS[1], ARGV[1], ARGV[2], {}
redis.call('XACK', stream, group, '0-0') -- no entry has that id; after a write that needs no memory, Redis 6.2 allows XGROUP above maxmemory
local pending = redis.call('XPENDING', stream, group, '-', '+', ARGV[4], consumer)
for i, entry in ipairs(pending) do
  if entry[3] < tonumber(ARGV[3]) then return {0, 0} end
  ids[i] = entry[1]
end
if #ids > 0 then redis.call('XACK', stream, group, unpack(ids)) end
if #ids == tonumber(ARGV[4]) then return {#ids, 0} end
redis.call('XGROUP', 'DELCONSUMER', stream, group, consumer)
return {#ids, 1}

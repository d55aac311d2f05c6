-- Unlinks a key so that the server frees it in the background. The server does that only for a key of more than 64 pieces. It
-- goes by their number and not their size, and of a stream it sees only the nodes, the groups, and the first group's pending entries.
-- So the key first gets 65 more, which no client sees. The reply is 0 if none could be added; then nothing has changed.
local key, pieces = KEYS[1], {}
local kind = redis.call('TYPE', key).ok
local verbs = ({hash = {'HLEN', 'HSET'}, set = {'SCARD', 'SADD'}, zset = {'ZCARD', 'ZADD'}})[kind]
local function failed(reply) return type(reply) == 'table' and reply.err end

-- ARGV[1] is in no key. Each first write removes nothing: after one that needs no memory, Redis lets a script write above maxmemory.
if kind == 'stream' then
  redis.pcall('XTRIM', key, 'MAXLEN', '9223372036854775807')
  for i = 0, 64 do
    if failed(redis.pcall('XGROUP', 'CREATE', key, ARGV[1] .. i, '$')) and i == 0 then return 0 end
  end
elseif kind == 'list' and redis.call('LLEN', key) <= 64 * 4096 then -- more items than that fill more nodes
  local item = string.rep('-', 8200) -- too long to share a node
  for i = 1, 65 do pieces[i] = item end
  redis.pcall('LTRIM', key, 0, -1)
  if failed(redis.pcall('RPUSH', key, unpack(pieces))) then return 0 end
elseif verbs and redis.call(verbs[1], key) <= 64 then
  for i = 0, 64 do
    if kind == 'zset' then pieces[#pieces + 1] = 0 end
    pieces[#pieces + 1] = ARGV[1] .. i
    if kind == 'hash' then pieces[#pieces + 1] = '' end
  end
  redis.pcall(({hash = 'HDEL', set = 'SREM', zset = 'ZREM'})[kind], key, ARGV[1])
  if failed(redis.pcall(verbs[2], key, unpack(pieces))) then return 0 end
end
redis.call('UNLINK', key)
return 1

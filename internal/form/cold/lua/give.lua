-- Adds the elements that the key lacks. Its arguments are the TTL, and "seq given floor". Reply: how many were added.
-- With no element, it only records that the batch is being restored.
if verb == 'give' then
  local ttl, seq, given, floor = ARGV[5], string.match(ARGV[6], '(%d+) (%d+) (%d+)')
  if kind == 'list' and given ~= '0' and (field('giving') ~= seq or field('given') ~= given) then return {BEHIND} end
  if (kind == 'string' or kind == 'dump') and found ~= 'none' then return {OTHER_TYPE} end
  local added, created = n, found == 'none' and n > 0
  if n == 0 or number('floor') > tonumber(floor) then -- a client has deleted the key meanwhile
    added = 0
  elseif kind == 'list' then
    created = onKey(atHead and 'LPUSH' or 'RPUSH', unpack(ARGV, VALUES + 1, VALUES + n)) == n
  elseif kind == 'string' then
    onKey('SET', ARGV[VALUES + 1])
  elseif kind == 'dump' then
    onKey('RESTORE', 0, ARGV[VALUES + 1])
  else
    local has, words = onKey(verbs.get, names()), {}
    local buried = kind == 'hash' and redis.call('HMGET', graves, names()) or {}
    for i = 1, n do
      if (not has[i] or has[i] == 0) and tonumber(buried[i] or 0) < tonumber(seq) then
        if kind == 'zset' then words[#words + 1] = ARGV[VALUES + i] end
        words[#words + 1] = ARGV[NAMES + i]
        if kind == 'hash' then words[#words + 1] = ARGV[VALUES + i] end
      end
    end
    added = #words > 0 and onKey(verbs.add, unpack(words)) or 0
  end
  if created and ttl ~= '0' then onKey('PEXPIRE', ttl) end
  redis.call('HSET', state, 'giving', seq, 'given', given + n)
  return {OK, added}
end


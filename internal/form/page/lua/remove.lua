-- Runs a removal if it is short, and otherwise one batch of it. Its own ARGV: the command's name.
-- Reply: {DONE, the reply}, {UNORDERED}, or {LONG, elements removed, the two ends with which the command removes the rest}.
local name = ARGV[8]
local first, n = span()
local batch = pageFor(kind == 'list' and length - n or n)
if not batch or not may(name, key, from, to) then -- the server refuses in its own words
  local reply = redis.pcall(name, key, from, to)
  return type(reply) == 'table' and reply.err and reply or {DONE, reply}
end

if kind == 'zset' then
  if unordered() then return {UNORDERED} end
  local at = first > 0 and first + n - batch or first -- those that are farthest from what stays go first
  redis.call('ZREMRANGEBYRANK', key, whole(at), whole(at + batch - 1))
  if by ~= 'rank' then return {LONG, batch, from, to} end
  local start, stop = tonumber(from), tonumber(to)
  return {LONG, batch, whole(start < 0 and start + batch or start), whole(stop < 0 and stop or stop - batch)}
end

-- An end that counts what is to go must go on counting. Were it to become "everything", it would take what is pushed meanwhile.
local start, stop = tonumber(from), tonumber(to)
local before, behind = first, length - first - n
if n == 0 and (start < 0 and (stop >= 0 or start > stop) or stop >= 0 and start > stop) then -- pushes would leave this range empty
  redis.call('LTRIM', key, 0, whole(-batch - 1))
  return {LONG, batch, '1', '0'}
elseif n == 0 then
  before, behind = math.max(start, 0), math.max(-stop - 1, 0)
end
if behind > 0 then
  batch = math.min(batch, behind)
  redis.call('LTRIM', key, 0, whole(-batch - 1))
  return {LONG, batch, whole(start < 0 and start + batch or start), whole(stop < 0 and stop + batch or stop)}
end
redis.call('LTRIM', key, whole(batch), -1)
return {LONG, batch, whole(start < 0 and start or start - batch), whole(stop < 0 and stop or stop - batch)}

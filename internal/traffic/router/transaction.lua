-- Runs a transaction's commands on ordinary keys. It is a form.Share.
-- KEYS: their keys. ARGV: a letter for each key, as for stopSource; each key's TTL from its guard, or 0; then for each command how many words it has, and those.
-- Reply: {0, 1 if a key could not be given its TTL, each command's reply}, or {1, the numbers of the keys that have a mark}
local marked = {1}
for i, key in ipairs(KEYS) do
  local stop = string.sub(ARGV[1], i, i)
  if stop ~= '-' and markOf(key, stop == 'm') then marked[#marked + 1] = i end
end
if #marked > 1 then return marked end

local function eachCommand(visit)
  local at = 2 + #KEYS
  while ARGV[at] do
    visit(at + 1, at + ARGV[at])
    at = at + ARGV[at] + 1
  end
end

-- A server runs nothing of a transaction with a command that it lacks or forbids.
local queued = true
eachCommand(function(first, last) queued = queued and mayRun(unpack(ARGV, first, last)) end)
if not queued then return redis.error_reply('EXECABORT Transaction discarded because of previous errors.') end
if KEYS.dryRun then return {0} end

return untilTurnedAway(function()
  local replies = {0, 0}
  eachCommand(function(first, last) replies[#replies + 1] = runPlain(first, last) end)
  for i, key in ipairs(KEYS) do
    if ARGV[1 + i] ~= '0' and not expireUnlessTimed(key, ARGV[1 + i]) then replies[2] = 1 end
  end
  return replies
end)

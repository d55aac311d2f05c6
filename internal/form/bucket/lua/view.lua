-- What read.lua and order.lua share: the checks before a read of buckets, of one lane or of several in one slot.
-- KEYS: each lane's control key; as many buckets of each lane, lane by lane; the anchor, if it is to be checked.
-- ARGV: verb; type; "checks,lanes,index,id,server"; and the verb's own.
--   checks  holds "o" if this side must own the lanes, "e" if the key must be alive and the side fit to read,
--           "r" if it is a new side in the anchor's slot, which is complete only once the key is ready,
--           and "a" if the key is at rest in one slot, where one control key speaks for all, as in op.lua
--   lanes   is the number of control keys
--   index   is that of each lane's first bucket here, or "w" for the whole bucket, if missing buckets are to be noticed
--   id      is the anchor's, if it is to be checked
--   server  is the one that must answer, if that matters
-- Reply: {OK, whether a bucket is missing that is not known to be empty, the verb's own...}
local KEYS, ARGV, call = KEYS, ARGV, redis.call
local verb = ARGV[1]
local checks, lanes, index, id, expected = string.match(ARGV[3], '^(%a*),(%d+),(%w*),(%w*),(%w*)$')
lanes = tonumber(lanes)
local function asked(check) return string.find(checks, check, 1, true) end
local mustOwn, mustBeFit, time = asked('o'), asked('e'), nil

if id ~= '' and not anchorStands(KEYS[#KEYS], id) then return {STALE} end
for l = 1, lanes do
  local own, expireAt, server, behind, dual = unpack(call('HMGET', KEYS[l], 'own', 'expireAt', 'server', 'behind', 'dual'))
  if not own then return {GONE} end
  if expected ~= '' and expected ~= (server or history()) then return {DOUBT} end
  if mustBeFit then
    if expireAt ~= '0' then
      time = time or now()
      if time > tonumber(expireAt) then return {STALE} end
    end
    if behind and own ~= '1' then return {STALE} end
    if inDoubt(KEYS[l], server) then return {DOUBT} end
  end
  if own ~= '1' then
    if mustOwn then return {NOTOWNER} end
    -- The caller's anchor may be from before a failover that has forgotten the end of the backfill.
    if asked('r') and not string.find(call('GET', KEYS[#KEYS]), '"ready":true', 1, true) then return {STALE} end
  end
  if l == 1 and lanes > 1 and dual == '0' and asked('a') and call('EXISTS', unpack(KEYS, 1, lanes)) == lanes then break end
end

-- The buckets are KEYS[first] to KEYS[last].
local first, last, unsure = lanes + 1, id == '' and #KEYS or #KEYS - 1, 0
if index ~= '' and first <= last and call('EXISTS', unpack(KEYS, first, last)) < last - lanes then
  local perLane, known = index == 'w' and 1 or (last - lanes) / lanes, {}
  for b = first, last do
    local l, i = 1 + math.floor((b - first) / perLane), index == 'w' and 0 or index + (b - first) % perLane
    local group = index == 'w' and '' or math.floor(i / 128)
    local counter = l .. ' ' .. group
    known[counter] = known[counter] or emptyBits(KEYS[l], group)
    if not hasBit(known[counter], i % 128) and call('EXISTS', KEYS[b]) == 0 then unsure = 1 end
  end
end


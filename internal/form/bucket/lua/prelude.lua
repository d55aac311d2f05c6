-- Every script starts with this. A reply is a list that opens with one of these
-- codes (Status in Go). Any code but OK is a refusal: the script has changed no element.
local OK, GONE, STALE, NOTOWNER, FROZEN, REFUSED, LAGGING, DOUBT, UNSURE = 0, 1, 2, 3, 4, 5, 6, 7, 8
local FREEZE_MS = 50

-- history returns the start of the server's replication id, which changes whenever it may have lost
-- writes, and that of the primary which it has replaced. It returns nothing if INFO is not allowed.
-- Neither changes while a script runs, so one that checks many lanes asks once.
local replid, replid2
local function history()
  if not replid then
    local info = redis.pcall('INFO', 'replication')
    if type(info) ~= 'string' then return nil end
    replid, replid2 = string.match(info, 'master_replid:(............)'), string.match(info, 'master_replid2:(............)')
  end
  return replid, replid2
end

-- inDoubt reports whether a control key was confirmed on another server than this one, so that it may have
-- forgotten a hand-over. A caller who cannot tell makes the lane suspect, which holds up the read switch.
local function inDoubt(control, server)
  if not server then return false end
  local id = history()
  if not id then redis.pcall('HSET', control, 'blind', 1) end
  return id and id ~= server
end

-- anchorStands reports whether the split with this id is still at its name. A client without the rule may have deleted it.
local function anchorStands(key, id)
  local head = redis.pcall('GETRANGE', key, 0, 95)
  return type(head) == 'string' and string.find(head, ' 0 ' .. id .. ' ', 1, true)
end

-- Redis keeps no empty collection, so an empty bucket looks like a lost one. A control key therefore has a
-- bit for each bucket that is known to be empty: those that its field n<group> counts are in e<group>.
local function emptyBits(control, group)
  local bits, count = unpack(redis.call('HMGET', control, 'e' .. group, 'n' .. group))
  if count == '0' or not count and not bits then return string.rep('\255', 16) end
  return bits or string.rep('\0', 16)
end

local function hasBit(bits, place)
  return bit.band(string.byte(bits, bit.rshift(place, 3) + 1), bit.lshift(1, place % 8)) ~= 0
end

-- noteEmpty must come before the counter changes, because a count of 0 stands for all bits.
local function noteEmpty(control, group, place, empty)
  local bits, at, mask = emptyBits(control, group), bit.rshift(place, 3) + 1, bit.lshift(1, place % 8)
  local byte = bit.bor(bit.band(string.byte(bits, at), bit.bnot(mask)), empty and mask or 0)
  redis.call('HSET', control, 'e' .. group, string.sub(bits, 1, at - 1) .. string.char(byte) .. string.sub(bits, at + 1))
end


-- Every script but plain.lua starts with this. A reply is a list that opens with one of these
-- codes (Status in Go). Any code but OK is a refusal: the script has changed nothing.
local OK, GONE, STALE, NOTOWNER, FROZEN, REFUSED, LAGGING = 0, 1, 2, 3, 4, 5, 6
local FREEZE_MS = 50

local function now()
  local t = redis.call('TIME')
  return t[1] * 1000 + math.floor(t[2] / 1000)
end


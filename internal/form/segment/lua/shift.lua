-- Every segment but the two at the ends is full, so removing or inserting in the middle shifts the elements on one side by a position:
-- each segment on that side passes an element to its neighbour, or takes one from it. The anchor has the new positions at once. If one
-- script cannot reach the end, the anchor names the segment that is uneven, the direction toward that end, and the change in length.
-- Until some client has settled that, no step runs. So nobody sees a shift half done, and nothing depends on the client that began it.
--
-- The log has "position toward change" for each of the latest shifts, the newest first, so that a reader can find its place again.
local MAX_LOG, movesLeft = 1024, 1000

-- settle carries the shift on through the declared segments, while it has moves left.
local function settle()
  while a.toward ~= 0 and nameOf(a.uneven) do
    local beyond = a.uneven + a.toward
    local name, neighbour = nameOf(a.uneven), nameOf(beyond)
    local surplus = redis.call('LLEN', name) - held(a.uneven, a.cut, a.tail)
    if surplus ~= 0 and (not neighbour or movesLeft <= 0) then return end
    local had = a.toward > 0 and held(beyond, a.cut, a.tail - a.change) or held(beyond, a.cut + a.change, a.tail)
    -- At a segment that was changed without keytamer it gives up, and the lengths that are wrong then show the damage.
    if surplus == 0 or math.abs(surplus) > math.abs(a.change) or had > 0 and redis.call('LLEN', neighbour) ~= had then
      a.uneven, a.toward, a.change = 0, 0, 0
      return
    end
    allowWhenFull()
    if had == 0 then redis.call('UNLINK', neighbour) end -- it may have been dropped and not yet swept
    local outer, inner = a.toward > 0 and 'RIGHT' or 'LEFT', a.toward > 0 and 'LEFT' or 'RIGHT'
    for _ = 1, surplus do redis.call('LMOVE', name, neighbour, outer, inner) end
    for _ = 1, -surplus do redis.call('LMOVE', neighbour, name, inner, outer) end
    a.uneven, movesLeft = beyond, movesLeft - math.abs(surplus)
  end
end

-- follow returns where a position, or the place before it, is after the shifts that the log has since the anchor
-- counted seen of them. It returns nil if the log no longer reaches back that far.
local function follow(position, seen)
  local n = a.shifts - seen
  if n == 0 then return position end
  local log = n > 0 and redis.call('LRANGE', KEYS[5], 0, n - 1) or {}
  if #log ~= n then return nil end
  for i = n, 1, -1 do
    local at, toward, change = string.match(log[i], '(%S+) (%S+) (%S+)')
    if (position <= tonumber(at)) == (toward == '-1') then position = position + toward * change end
  end
  return position
end


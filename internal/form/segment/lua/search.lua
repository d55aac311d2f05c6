-- LPOS, LREM and LINSERT. What they do depends on the elements, so they cannot be planned, and act at once.
-- Arguments: 1 to go from the head or -1 from the tail; how many matches are wanted; how many to pass over first; how many elements
-- to compare; the element; for LINSERT, BEFORE or AFTER and the new element; and to go on with a search, the list's id, its shifts and the place.
-- Reply: {ENDED, PAUSED, LOST or DEEP, the place, how many are yet to be passed over, and to be compared, results}. The results are the indexes
-- of the matches, how many were removed, or the new length. ENDED says that no more will come.
-- DEEP says that the next match lies too far inside the whole part to be edited there, so the caller must first move the cut past it.
local ENDED, PAUSED, LOST, DEEP = 0, 1, 2, 3
-- A search compares about MAX_COMPARED elements in one script. One that goes through Lua counts as several.
local MAX_COMPARED, MAX_REMOVED, MAX_FOUND = 40000, 100, 2000
-- DOOMED stands in an element's place for a moment, because Redis removes and inserts only by value.
local DOOMED = '\0keytamer-split:doomed'

-- searchAt returns the search whose arguments begin at first, at its start. It takes most matches in one script.
local function searchAt(verb, first)
  local s = {direction = tonumber(ARGV[first]), wanted = tonumber(ARGV[first + 1]), skip = tonumber(ARGV[first + 2]),
    left = tonumber(ARGV[first + 3]), element = ARGV[first + 4]}
  s.place, s.most = s.direction > 0 and a.head or a.tail, math.min(s.wanted, verb == 'LREM' and MAX_REMOVED or MAX_FOUND)
  return s
end

-- matchesIn returns the positions of an element among the next n from a place, in the order of the search.
local function matchesIn(s, name, from, n, atEdge)
  local matches = {}
  if atEdge then
    matches = redis.call('LPOS', name, s.element, 'RANK', s.direction, 'COUNT', math.min(s.most + s.skip, n), 'MAXLEN', n)
    for i = 1, #matches do matches[i] = from + matches[i] end
    return matches
  end
  local lowest = s.direction > 0 and s.place or s.place - n
  local items = redis.call('LRANGE', name, whole(lowest - from), whole(lowest - from + n - 1))
  for i = s.direction > 0 and 1 or n, s.direction > 0 and n or 1, s.direction do
    if items[i] == s.element then matches[#matches + 1] = lowest + i - 1 end
  end
  return matches
end

-- scan returns the positions of the next matches and whether the search has come to its end, or nothing at a broken part.
local function scan(s)
  local found, compared, forward = {}, 0, s.direction > 0
  while s.left > 0 and s.place ~= (forward and a.tail or a.head) do
    local part, from, to = locate(forward and s.place or s.place - 1)
    local name, atEdge = nameOf(part), s.place == (forward and from or to)
    if not name or compared >= MAX_COMPARED then return found, false end
    if redis.call('LLEN', name) ~= to - from then return end
    local n = math.min(forward and to - s.place or s.place - from, s.left, atEdge and 1000 or math.max(a.size, 128))
    local matches = matchesIn(s, name, from, n, atEdge)
    compared = compared + 100 + (atEdge and n or 8 * n) + 8 * #matches
    for _, position in ipairs(matches) do
      if s.skip > 0 then s.skip = s.skip - 1 else found[#found + 1] = position end
      if #found == s.most then
        n = forward and position + 1 - s.place or s.place - position
        break
      end
    end
    s.place, s.left = s.place + s.direction * n, s.left - n
    if #found == s.most then return found, s.most == s.wanted end
  end
  return found, true
end

-- sideOf returns the direction in which an edit of a part shifts, or nil if a segment there is broken. That is toward the nearer end.
-- An edit that must be settled in this script goes the way that its search has come, if the other way is not declared.
local function sideOf(part, mustSettle)
  if part == WHOLE then return -1 end
  local first, last = occupied()
  local toward = part - first < last - part and -1 or 1
  for segment = part + toward, toward > 0 and last or first, toward do
    if not nameOf(segment) then return mustSettle and -toward or toward end
    if redis.call('LLEN', nameOf(segment)) ~= held(segment, a.cut, a.tail) then return nil end
  end
  return toward
end

-- shift gives the list one position more or less at a place, and logs that.
local function shift(position, toward, change)
  if toward > 0 then a.tail = a.tail + change else a.head = a.head - change end
  a.shifts = a.shifts + 1
  if redis.call('LPUSH', KEYS[5], whole(position) .. ' ' .. toward .. ' ' .. change) > MAX_LOG then redis.call('RPOP', KEYS[5]) end
end

-- rebalance follows the shifts of one edit in a part.
local function rebalance(part, toward, change)
  if a.head == a.tail then a.expireAt = 0 end
  if part == WHOLE then return end
  if toward < 0 then a.cut = a.cut - change end
  a.uneven, a.toward, a.change = part, toward, change
  settle()
end

-- rehearseEdit tries the commands of an edit on the fence. A user that lacks one of them, or a full server, thus stops it before it has begun.
local function rehearseEdit(...)
  redis.call(...)
  allowWhenFull()
  redis.call('LMOVE', KEYS[3], KEYS[3], 'LEFT', 'LEFT')
  redis.call('LPUSH', KEYS[3], '')
  redis.call('RPOP', KEYS[3])
end

-- insert puts an element before or after the pivot at a position. It reports whether it could.
local function insert(position, pivot, where, element, mustSettle)
  local part, from = locate(position)
  local name, toward, after = nameOf(part), sideOf(part, mustSettle), where == 'AFTER' and 1 or 0
  if not toward then return false end
  rehearseEdit('LINSERT', KEYS[3], where, '', '')
  redis.call('LSET', name, whole(position - from), DOOMED .. a.id)
  redis.call('LINSERT', name, where, DOOMED .. a.id, element)
  redis.call('LSET', name, whole(position - from + 1 - after), pivot)
  shift(position + after, toward, 1)
  rebalance(part, toward, 1)
  return true
end

-- removeFirst removes the first of some positions, and those after it that are in the same part. It returns how many, or nil if it cannot.
local function removeFirst(positions, mustSettle)
  local part, from, to = locate(positions[1])
  local name, toward, going = nameOf(part), sideOf(part, mustSettle), {}
  if not toward then return nil end
  rehearseEdit('LREM', KEYS[3], 0, '')
  while positions[1] and positions[1] >= from and positions[1] < to do going[#going + 1] = table.remove(positions, 1) end
  for _, position in ipairs(going) do redis.call('LSET', name, whole(position - from), DOOMED .. a.id) end
  redis.call('LREM', name, going[1] - from < to - going[#going] and #going or -#going, DOOMED .. a.id)
  -- In this order no shift moves a position that is yet to go.
  table.sort(going, function(p, q) return p * toward > q * toward end)
  for _, position in ipairs(going) do shift(position, toward, -1) end
  rebalance(part, toward, -#going)
  return #going, toward
end

-- placeBefore returns the place from which a search meets a position first.
local function placeBefore(s, position) return s.direction > 0 and position or position + 1 end

-- isDeep reports whether editing some matches would walk too much of the whole part. Redis goes to
-- an element by value: LINSERT from the head, and LREM from either end until it has met all that it removes.
local function isDeep(verb, found)
  local lowest, highest = math.huge, -math.huge
  for _, position in ipairs(found) do
    if position < a.cut then lowest, highest = math.min(lowest, position), math.max(highest, position) end
  end
  return highest - a.head > MAX_COMPARED and (verb == 'LINSERT' or a.cut - lowest > MAX_COMPARED)
end

-- remove removes the matches of a search until a shift cannot be settled. It returns how many and whether that was all, or nil if it cannot.
local function remove(s, found, mustSettle)
  local removed, seen = 0, a.shifts
  while #found > 0 and a.toward == 0 do
    local n, toward = removeFirst(found, mustSettle)
    if not n then return nil end
    for i = 1, toward == s.direction and #found or 0 do found[i] = found[i] - toward * n end
    removed = removed + n
  end
  s.place = found[1] and placeBefore(s, found[1]) or follow(s.place, seen)
  return removed, #found == 0
end

-- search runs one step. If atomic is set it does all of the command, or nothing and replies 'limit'.
local function search(verb, first, last, atomic)
  local s = searchAt(verb, first)
  if last > first + 6 then
    local place = ARGV[first + 7] == a.id and follow(tonumber(ARGV[first + 9]), tonumber(ARGV[first + 8]))
    if not place then return {LOST, 0, 0, 0, {}} end
    s.place = math.max(a.head, math.min(place, a.tail))
  end
  local found, ended = scan(s)
  if not found then return 'broken' end
  if atomic and not ended then return 'limit' end
  -- The matches of an atomic search are as near to an end as it may compare.
  if not atomic and verb ~= 'LPOS' and isDeep(verb, found) then return {DEEP, placeBefore(s, found[1]), s.skip, s.left, {}} end
  if atomic then movesLeft = math.huge end -- the declared segments bound them
  if verb == 'LPOS' then
    for i = 1, #found do found[i] = found[i] - a.head end
  elseif verb == 'LREM' then
    local removed, all = remove(s, found, atomic)
    if not removed then return 'broken' end
    found, ended = {removed}, ended and all
  elseif found[1] then
    if not insert(found[1], s.element, ARGV[first + 5], ARGV[first + 6], atomic) then return 'broken' end
    found = {a.tail - a.head}
  end
  return {ended and ENDED or PAUSED, s.place, s.skip, s.left, found}
end


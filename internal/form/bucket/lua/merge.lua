-- Reads the buckets of a sorted set as one, within one script. A cursor is a bucket with the ranks from at up to stop, in the order
-- of the read. A member has its name, its score as a number and as text, and its cursor.
local function precedes(x, y, reverse)
  if x.score == y.score then return namePrecedes(x.name, y.name, reverse) end
  return (x.score < y.score) ~= reverse
end

local function newMember(name, text, cursor) return {name = name, text = text, score = tonumber(text), cursor = cursor} end

local function fetch(bucket, reverse, rank, count)
  return call(reverse and 'ZREVRANGE' or 'ZRANGE', bucket.key, whole(rank), whole(rank + count - 1), 'WITHSCORES')
end

-- countAhead returns how many of a bucket's members come before one that need not be in it.
local function countAhead(bucket, member, reverse)
  local ahead = scoresBefore(bucket.key, reverse, member.text)
  return ahead + tiesBefore(bucket.key, reverse, member.text, member.name, ahead)
end

-- seek moves cursors most of the way past some members, fewer than they have, and returns how many are still to be skipped.
-- Each round asks every bucket for the member that lies its share of the way ahead. The earliest of those cannot be too far.
local function seek(cursors, reverse, skip)
  while skip > 8 * #cursors do
    local step, earliest = math.floor(skip / #cursors), nil
    for _, c in ipairs(cursors) do
      local name, text = unpack(c.at + step <= c.stop and fetch(c.bucket, reverse, c.at + step - 1, 1) or {})
      local member = name and newMember(name, text)
      if member and (not earliest or precedes(member, earliest, reverse)) then earliest = member end
    end
    if not earliest then break end
    for _, c in ipairs(cursors) do
      local at = math.min(math.max(countAhead(c.bucket, earliest, reverse), c.at), c.stop)
      skip, c.at = skip - (at - c.at), at
    end
  end
  return skip
end

-- merge returns up to count members of some cursors, in order, past the first skip.
local function merge(cursors, reverse, skip, count)
  if count <= 0 then return {} end
  skip = seek(cursors, reverse, skip)
  local page = math.min(math.ceil((skip + count) / #cursors) + 1, skip + count)
  local heads, members = {}, {} -- heads has each cursor's next member, the earliest last
  local function advance(c)
    if not c.items or c.used == #c.items then
      local n = math.min(page, c.stop - c.at)
      c.items, c.used, c.at = n > 0 and fetch(c.bucket, reverse, c.at, n) or {}, 0, c.at + n
      if #c.items == 0 then return end
    end
    c.used = c.used + 2
    local member, low, high = newMember(c.items[c.used - 1], c.items[c.used], c), 1, #heads + 1
    while low < high do
      local middle = math.floor((low + high) / 2)
      if precedes(member, heads[middle], reverse) then low = middle + 1 else high = middle end
    end
    table.insert(heads, low, member)
  end
  for _, c in ipairs(cursors) do advance(c) end
  for n = 1, skip + count do
    local member = table.remove(heads)
    if not member then break end
    if n > skip then members[n - skip] = member end
    if n < skip + count then advance(member.cursor) end
  end
  return members
end


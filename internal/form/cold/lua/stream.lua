-- What the scripts know of streams.

-- isBefore compares two ids. Their numbers have 64 bits, more than Lua's, so it compares digits.
local function isBefore(a, b)
  local function padded(id)
    local ms, seq = string.match(id, '(%d+)-(%d+)')
    return string.rep('0', 20 - #ms) .. ms .. string.rep('0', 20 - #seq) .. seq
  end
  return padded(a) < padded(b)
end

-- heldFrom returns the id of the oldest entry that a group has not read or not acknowledged, and the group.
local function heldFrom(stream)
  local first, held, holder = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1], nil, nil
  for _, info in ipairs(first and redis.call('XINFO', 'GROUPS', stream) or {}) do
    local group = {}
    for i = 1, #info, 2 do group[info[i]] = info[i + 1] end
    -- A pending entry that is gone from the stream holds nothing back.
    local needed = redis.call('XPENDING', stream, group.name, first[1], '+', 1)[1]
    if not needed or isBefore(group['last-delivered-id'], needed[1]) then -- the group may have been set back
      needed = redis.pcall('XRANGE', stream, '(' .. group['last-delivered-id'], '+', 'COUNT', 1)[1] or needed
    end
    if needed and (not held or isBefore(needed[1], held)) then held, holder = needed[1], group.name end
  end
  return held, holder
end

-- trimThrough removes the entries up to an id, and with it. The caller knows that they are few.
local function trimThrough(stream, id)
  local after = redis.pcall('XRANGE', stream, '(' .. id, '+', 'COUNT', 1)[1] -- nothing can follow the highest id
  if after then return redis.call('XTRIM', stream, 'MINID', after[1]) end
  return redis.call('XTRIM', stream, 'MAXLEN', 0)
end

-- words reads the first three of Words.
local function words(text)
  local out, at = {}, 1
  while at <= #text and #out < 3 do
    local _, colon, length = string.find(text, '(%d+):', at)
    out[#out + 1], at = string.sub(text, colon + 1, colon + length), colon + length + 1
  end
  return out
end


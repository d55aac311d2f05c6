-- move and trim remove the elements that are unchanged, and move adds that to the receipt of its batch. Their arguments are:
-- 1 to take also what a field's TTL or a stream's group would keep; where, as for isAt; how many elements a list or stream must keep.
-- Three arguments follow the values for each link: its element's place, its key's index in KEYS or 0, and its debt.
-- KEYS[4] holds the debts. Reply: a 0 or 1 for each element, a Fate for each link, and how many members were gone already.
local forced, keep, debts, LINKS = ARGV[5] == '1', tonumber(ARGV[7]), KEYS[4], VALUES + n
local flags, spared, missing = {}, {}, 0
if verb == 'move' and not isAt(ARGV[6]) then return {BEHIND} end
for i = 1, n do flags[i] = '0' end

local function removeMembers()
  for at = LINKS + 1, #ARGV, 3 do
    local named = KEYS[tonumber(ARGV[at + 1])]
    if named and string.sub(ARGV[at + 2], 1, 1) == 'r' and redis.call('EXISTS', named) == 1 then spared[tonumber(ARGV[at])] = true end
  end
  local has, going, count = onKey(verbs.get, names()), {}, 0
  local ttls = kind == 'hash' and not forced and not inParts and redis.pcall('HPTTL', key, 'FIELDS', n, names()) or {}
  if ttls.err and not string.find(ttls.err, 'Unknown') then
    return redis.error_reply('ERR cannot tell whether fields have TTLs of their own; allow this user HPTTL')
  end
  for i = 1, n do
    local is, was = has[i], ARGV[VALUES + i]
    if (is == was or is == 1 or kind == 'zset' and is and tonumber(is) == tonumber(was)) and (ttls[i] or -1) < 0 and not spared[i] then
      count = count + 1
      flags[i], going[count] = '1', ARGV[NAMES + i]
    elseif not is or is == 0 then
      missing = missing + 1
    end
  end
  if count > 0 then onKey(verbs.remove, unpack(going)) end
end

-- Consumers may have popped the first items, so it begins with the one that is outermost now.
local function removeItems()
  local room = math.min(n, onKey('LLEN') - keep)
  if room <= 0 then return end
  local items, popped, same = onKey('LRANGE', atHead and 0 or -room, atHead and room - 1 or -1), 0, 0
  local function item(i) return items[atHead and i or #items + 1 - i] end
  while popped < n and ARGV[VALUES + popped + 1] ~= item(1) do popped = popped + 1 end
  while popped + same < n and ARGV[VALUES + popped + same + 1] == item(same + 1) do
    same = same + 1
    flags[popped + same] = '1'
  end
  if same > 0 then onKey('LTRIM', atHead and same or 0, atHead and -1 or -same - 1) end
end

-- Entries never change, so their ids are enough. It stops at an older one that it was not given.
local function removeEntries()
  local room, places, last = math.min(n, onKey('XLEN') - keep), {}, nil
  if room <= 0 then return end
  local held = not forced and heldFrom(key)
  for i = 1, n do places[ARGV[NAMES + i]] = i end
  for _, entry in ipairs(onKey('XRANGE', '-', ARGV[NAMES + n], 'COUNT', room)) do
    if not places[entry[1]] or held and not isBefore(entry[1], held) then break end
    last, flags[places[entry[1]]] = entry[1], '1'
  end
  if last then trimThrough(key, last) end
end

-- These are what a backup takes of a stream once it has no entries; see Record. Each goes only when it holds no other.
local function removeRecords()
  for i = 1, onKey('XLEN') == 0 and n or 0 do
    local record, group, consumer, id = ARGV[NAMES + i], unpack(words(ARGV[VALUES + i]))
    local reply = 0
    if record == 'pending' then
      reply = onKey('XACK', group, id)
    elseif record == 'consumer' and #onKey('XPENDING', group, '-', '+', 1, consumer) == 0 then
      reply = 1 + redis.call('XGROUP', 'DELCONSUMER', key, group, consumer)
    elseif record == 'group' and #onKey('XPENDING', group, '-', '+', 1) == 0 then
      reply = redis.call('XGROUP', 'DESTROY', key, group)
    elseif record == 'stream' and #redis.call('XINFO', 'GROUPS', key) == 0 then
      reply = onKey('DEL')
    end
    if reply > 0 then flags[i] = '1' end
  end
end

local function removeWhole()
  if onKey(kind == 'string' and 'GET' or 'DUMP') ~= ARGV[VALUES + 1] then return end
  if type(redis.pcall('UNLINK', key)) == 'table' then onKey('DEL') end
  flags[1] = '1'
end

-- unlinkPlain deletes a key that needs no more than that, and returns its link's Fate. The server frees most keys in the
-- foreground even so, and those beyond a megabyte in one call are therefore left to the caller.
local mayFree = 2 ^ 20
local function unlinkPlain(named)
  local its = redis.call('TYPE', named).ok
  if its == 'none' then return '0' end
  local plain = its == 'list' or its == 'set' or its == 'zset' or its == 'hash' and redis.call('HEXISTS', named, '\0keytamer-chunks') == 0
    or its == 'string' and redis.call('GETRANGE', named, 0, 15) ~= '\0keytamer-split:'
  local bytes = plain and (tonumber(redis.pcall('MEMORY', 'USAGE', named, 'SAMPLES', 64)) or 0)
  if not plain or bytes > mayFree then return '2' end
  mayFree = mayFree - bytes
  return redis.pcall('UNLINK', named) == 1 and '1' or '2'
end

if found ~= 'none' and (verb == 'trim' or number('floor') < number('seq')) then -- or else the key was deleted
  local failure = (verbs and removeMembers or ({list = removeItems, stream = removeEntries, groups = removeRecords})[kind] or removeWhole)()
  if failure then return failure end
end

local fates, owed = {}, {}
for at = LINKS + 1, #ARGV, 3 do
  local place, named, debt, fate = tonumber(ARGV[at]), KEYS[tonumber(ARGV[at + 1])], ARGV[at + 2], '0'
  local duty = string.sub(debt, 1, 1)
  if flags[place] == '1' then fate = named and duty == 'd' and unlinkPlain(named) or '2' end
  if fate == '2' then owed[#owed + 1], owed[#owed + 2] = debt, duty == 'r' and ARGV[VALUES + place] or '' end
  fates[#fates + 1] = fate
end
if #owed > 0 then redis.call('HSET', debts, unpack(owed)) end
flags = table.concat(flags)
if verb == 'move' then redis.call('HSET', state, 'receipt', field('receipt') .. flags) end
return {OK, flags, table.concat(fates), missing}

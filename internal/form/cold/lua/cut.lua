-- Removes elements that their place alone makes cold, without reading them. It judges and removes in one step.
-- KEYS: the key. ARGV: its type, the most to remove, how many must stay, and the type's own. Reply: how many, or -1 for another type.
local key, kind, most, keep = KEYS[1], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local onKey = KEYS.onKey or function(command, ...) return redis.call(command, key, ...) end
local found = KEYS.onKey and kind or redis.call('TYPE', key).ok
if found ~= kind then return found == 'none' and 0 or -1 end
most = math.min(most, onKey(({list = 'LLEN', zset = 'ZCARD', stream = 'XLEN'})[kind]) - keep)
if most <= 0 then return 0 end

if kind == 'list' then -- its old end
  onKey('LTRIM', ARGV[4] == 'head' and most or 0, ARGV[4] == 'head' and -1 or -most - 1)
  return most
end

if kind == 'zset' then -- the lowest score to remove, and the lowest above it to keep
  local first = onKey('ZCOUNT', '-inf', '(' .. ARGV[4])
  most = math.min(most, onKey('ZCOUNT', ARGV[4], '(' .. ARGV[5]), onKey('ZCARD') - keep - first)
  return most > 0 and onKey('ZREMRANGEBYRANK', first, first + most - 1) or 0
end

-- A stream: the first id to keep or nothing, and 1 if its groups hold nothing back.
local kept, held = ARGV[4] ~= '' and ARGV[4], ARGV[5] ~= '1' and heldFrom(key)
if held and (not kept or isBefore(held, kept)) then kept = held end
-- With ~ the server drops whole nodes, and never more entries than the limit.
local removed = kept and onKey('XTRIM', 'MINID', '~', kept, 'LIMIT', most) or onKey('XTRIM', 'MAXLEN', '~', keep, 'LIMIT', most)
if removed > 0 or kept and not isBefore('0-0', kept) then return removed end
local entries = onKey('XRANGE', '-', kept and '(' .. kept or '+', 'COUNT', math.min(most, 128))
return #entries > 0 and trimThrough(key, entries[#entries][1]) or 0

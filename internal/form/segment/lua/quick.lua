-- A script makes all its functions anew at each call, and those of steps.lua cost more than a push does. So this comes before them,
-- and runs what a queue mostly sends: one step that stays within the part at an end. Whatever else it meets, it leaves to them.
local function quickly(verb, n, x)
  if verb == 'LLEN' then return a.tail - a.head end
  local pushes, pops = verb == 'LPUSH' or verb == 'RPUSH', verb == 'LPOP' or verb == 'RPOP'
  if not (pushes or pops or verb == 'LINDEX' and (x == '0' or x == '-1')) or a.head == a.tail then return end
  local atHead = verb == 'LPUSH' or verb == 'LPOP' or verb == 'LINDEX' and x == '0'
  local part, from, to = locate(atHead and a.head or a.tail - 1)
  local name = nameOf(part)
  if pops then n = math.abs(x) end
  if pushes and (part == WHOLE or a.merging or n > (atHead and from or -to) % a.size) then return end -- that is the room in its segment
  if pops and (n == 0 or n >= math.min(to - from, 1000)) then return end
  if not name or redis.call('LLEN', name) ~= to - from then return end
  if verb == 'LINDEX' then return {redis.call(verb, name, x)} end
  local reply = pushes and redis.call(verb, name, unpack(ARGV, 6)) or redis.call(verb, name, n)
  local change = pushes and n or -n
  if atHead then a.head = a.head - change else a.tail = a.tail + change end
  a.cut = part == WHOLE and math.min(a.cut, a.tail) or atHead and a.head or a.cut
  hasWritten = true
  return pushes and a.tail - a.head or reply, save()
end

local asExpected = a and a.id == ARGV[1] and a.toward == 0 and a.expireAt == enforced and (ARGV[3] == '0' or enforced > 0)
if asExpected and ARGV[5] and #ARGV == 5 + ARGV[5] and not KEYS.dryRun then
  local reply, unlisted = quickly(ARGV[4], tonumber(ARGV[5]), ARGV[6])
  if reply then return {OK, text, {reply}, {}, unlisted} end
end


-- Runs steps in order. It first plans them on the anchor alone, and writes only if it has every key that they need.
-- ARGV: id; 1 if all steps must run; a TTL for a list that is left without one, or 0; then for each step its verb, how many arguments, and those.
-- Reply: {OK, anchor or false, replies, runs of segments that were dropped, what save returns}, or {STALE, anchor, segments that it needs}.
-- Unless all must run, it stops after a long read or a script's worth of work.
local WHOLE, MAX_POP = 'whole', 10000
if not a then return {GONE} end
if a.id ~= ARGV[1] then return {STALE, text, {}} end
local atomic, before = ARGV[2] == '1', {head = a.head, cut = a.cut, tail = a.tail}
local calls, replies, dropped, work, deleted = {}, {}, {}, 0, false

-- plan adds a command on a part. Its reply goes into the list into, if there is one.
local function plan(part, into, ...) calls[#calls + 1] = {part = part, into = into, args = {...}} end

-- locate returns the part that has a position, and the positions that it has.
local function locate(position)
  if position < a.cut then return WHOLE, a.head, a.cut end
  local segment = segmentOf(position)
  return segment, math.max(a.cut, segment * a.size), math.min(a.tail, (segment + 1) * a.size)
end

local function push(verb, first, last)
  work = work + last - first + 1
  while first <= last do
    local part, n = WHOLE, math.min(last - first + 1, 1000)
    if verb == 'RPUSH' or a.head == a.cut and not a.merging then
      part = segmentOf(verb == 'RPUSH' and a.tail or a.cut - 1)
      n = math.min(n, verb == 'RPUSH' and (part + 1) * a.size - a.tail or a.cut - part * a.size)
      if held(part, a.cut, a.tail) == 0 then plan(part, nil, 'UNLINK') end -- it may have been dropped and not yet swept
    end
    plan(part, nil, verb, unpack(ARGV, first, first + n - 1))
    if verb == 'RPUSH' then a.tail = a.tail + n else a.head = a.head - n end
    if verb == 'LPUSH' and part ~= WHOLE then a.cut = a.head end
    first = first + n
  end
  return a.tail - a.head
end

local function shrink(head, tail)
  a.head, a.cut, a.tail = head, math.min(math.max(a.cut, head), tail), tail
  if head == tail then a.expireAt = 0 end -- as Redis forgets the TTL of a list that becomes empty
end

local function pop(verb, count)
  local into = {}
  work = work + count
  while count > 0 do
    local part, from, to = locate(verb == 'LPOP' and a.head or a.tail - 1)
    local n = math.min(count, to - from)
    plan(part, into, verb, n)
    if verb == 'LPOP' then shrink(a.head + n, a.tail) else shrink(a.head, a.tail - n) end
    count = count - n
  end
  return into
end

local function read(position, stop)
  local into = {}
  while position < stop do
    local part, from, to = locate(position)
    plan(part, into, 'LRANGE', whole(position - from), whole(math.min(to, stop) - from - 1))
    work, position = work + math.min(to, stop) - position, to
  end
  return into
end

-- trim keeps the positions from head up to tail.
local function trim(head, tail)
  local first, last = segmentOf(a.cut), segmentOf(a.tail - 1)
  local function cutDown(part, from, to)
    if math.min(to, tail) <= math.max(from, head) then
      plan(part, nil, 'UNLINK')
    elseif head > from or tail < to then
      plan(part, nil, 'LTRIM', whole(math.max(from, head) - from), whole(math.min(to, tail) - from - 1))
    end
  end
  local function drop(from, to)
    if from <= to then dropped[#dropped + 1] = {from, to} end
  end
  if a.head < a.cut then cutDown(WHOLE, a.head, a.cut) end
  local kept = math.max(head, a.cut)
  if kept < tail then
    cutDown(locate(kept))
    if segmentOf(tail - 1) > segmentOf(kept) then cutDown(locate(tail - 1)) end
    drop(first, segmentOf(kept) - 1)
    drop(segmentOf(tail - 1) + 1, last)
  elseif a.cut < a.tail then
    drop(first, last)
  end
  shrink(head, tail)
end

local function delete()
  trim(a.head, a.head)
  deleted = true
  return 1
end

-- span returns the positions of a range of indexes, as LRANGE and LTRIM read it.
local function span(start, stop)
  start, stop = tonumber(start), tonumber(stop)
  local from = math.max(a.head, (start < 0 and a.tail or a.head) + start)
  local to = math.min(a.tail, (stop < 0 and a.tail or a.head) + stop + 1)
  if from >= to then return a.head, a.head end
  return from, to
end

local function expire(kind, ms, conditions)
  local t = now()
  local at = deadlineOf(kind, ms, t)
  if not mayExpire(a.expireAt, at, conditions) then return 0 end
  if at > 0 and at <= t then return delete() end
  a.expireAt = at
  return 1
end

-- step returns a reply, and true if no more steps may follow in this script.
local function step(verb, first, last)
  local length, x, y = a.tail - a.head, ARGV[first], ARGV[first + 1]
  if verb == 'LPUSH' or verb == 'RPUSH' then return push(verb, first, last) end
  if verb == 'LLEN' then return length end
  if verb == 'PAGE' then return read(math.max(a.head, tonumber(x)), math.min(a.tail, tonumber(y))) end
  if verb == 'LRANGE' then
    local from, to = span(x, y)
    if to - from <= math.max(a.size, 128) or atomic and to - from <= MAX_POP then return read(from, to) end
    return atomic and 'limit' or whole(from) .. ' ' .. whole(to), not atomic
  end
  if verb == 'DEL' then return math.min(length, delete()) end
  if length == 0 then return false end
  if verb == 'LPUSHX' or verb == 'RPUSHX' then return push(string.sub(verb, 1, 5), first, last) end
  if verb == 'LPOP' or verb == 'RPOP' then
    local count = math.min(length, math.abs(x))
    return count > MAX_POP and 'limit' or pop(verb, count)
  end
  if verb == 'LTRIM' then return trim(span(x, y)) or 1 end
  if verb == 'EXPIRE' then return expire(x, y, ARGV[last]) end
  if verb == 'DEADLINE' then return {a.expireAt, now()} end
  local position = (tonumber(x) < 0 and a.tail or a.head) + x -- LINDEX or LSET
  if position < a.head or position >= a.tail then return {} end
  if verb == 'LINDEX' then return read(position, position + 1) end
  local part, from = locate(position)
  plan(part, nil, 'LSET', whole(position - from), y)
  return 1
end

if enforced == 0 and a.expireAt > 0 and now() > a.expireAt then delete() end -- an earlier version set no TTL
local at = 4
while ARGV[at] do
  local last = at + 1 + ARGV[at + 1]
  local reply, stop = step(ARGV[at], at + 2, last)
  replies[#replies + 1], at = reply, last + 1
  if stop or not atomic and work >= 1000 then break end
end
if ARGV[3] ~= '0' and a.head < a.tail then expire('in', ARGV[3], 'NX') end

local needed, checked = {}, {}
for _, call in ipairs(calls) do
  call.key = call.part == WHOLE and KEYS[2] or declared[call.part % RING]
  if not call.key then needed[#needed + 1] = call.part end
end
if #needed > 0 then return {STALE, text, needed} end
for _, call in ipairs(calls) do
  if not checked[call.part] and call.args[1] ~= 'UNLINK' then
    local has = call.part == WHOLE and before.cut - before.head or held(call.part, before.cut, before.tail)
    if redis.call('LLEN', call.key) ~= has then return {BROKEN, text} end
  end
  checked[call.part] = true
end

-- Above maxmemory only a script's first write can fail, so one that adds opens with a write that needs memory.
for _, call in ipairs(calls) do
  if call.args[1] == 'LPUSH' or call.args[1] == 'RPUSH' or call.args[1] == 'LSET' then
    if call ~= calls[1] then failWhenFull() end
    break
  end
end
for _, call in ipairs(calls) do
  local reply = redis.call(call.args[1], call.key, unpack(call.args, 2))
  for i = 1, call.into and #reply or 0 do call.into[#call.into + 1] = reply[i] end
end
if deleted and a.head == a.tail then
  redis.call('DEL', key, KEYS[4])
  return {OK, false, replies, dropped}
end
local unlisted = anchorText() ~= text and save() -- a read writes nothing, since its user may not be allowed to
return {OK, text, replies, dropped, unlisted}

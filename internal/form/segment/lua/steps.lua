-- Runs steps in order. It first plans them on the anchor alone, and writes only if it has every key that they need.
-- ARGV: id; 1 if all steps must run; a TTL for a list that is left without one, or 0; then for each step its verb, how many arguments, and those.
-- Reply: {OK, anchor or false, replies, runs of segments that were dropped, what save returns}, or {STALE, anchor, segments that it needs}.
-- Unless all must run, it stops after a long read or a script's worth of work, and a search must be its only step.
-- With KEYS.dryRun it only says whether it would run.
local MAX_POP, MAX_SEARCHES, SEARCHES = 10000, 128, {LPOS = true, LREM = true, LINSERT = true}
if not a then return {GONE} end
if a.id ~= ARGV[1] or a.toward ~= 0 then return {STALE, text, {}} end
local atomic, rehearsing = ARGV[2] == '1', false
local calls, dropped, work, deleted = {}, {}, 0, false

-- before is the list as Redis has it, without the calls that are planned.
local function state() return {head = a.head, cut = a.cut, tail = a.tail, expireAt = a.expireAt, shifts = a.shifts, deleted = deleted, dropped = #dropped} end
local before = state()
local original = before

-- plan adds a command on a part. Its reply goes into the list into, if there is one. Without a command it only asks for the part.
local function plan(part, into, ...) calls[#calls + 1] = {part = part, into = into, args = {...}} end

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

-- page reads the first of the positions from up to to, which are as they were after so many shifts. It returns the elements and the positions that are left.
local function page(from, to, seen)
  from, to = follow(tonumber(from), tonumber(seen)), follow(tonumber(to), tonumber(seen))
  if not from then return {} end
  from, to = math.max(from, a.head), math.min(to, a.tail)
  local stop = math.min(to, (segmentOf(from) + 1) * a.size)
  return {read(from, stop), stop, to}
end

-- askForSearch stands for a search in a rehearsal. It asks for the segments at both ends, and for as many as Go's searchReach.
local function askForSearch(direction)
  local first, last = occupied()
  plan(first)
  plan(last)
  for i = 1, math.min(last - first, 127, math.floor(32000 / a.size) - 1) do plan(direction == '1' and first + i or last - i) end
  return false
end

-- step returns a reply, and true if no more steps may follow in this script.
local function step(verb, first, last)
  local length, x, y = a.tail - a.head, ARGV[first], ARGV[first + 1]
  if verb == 'LPUSH' or verb == 'RPUSH' then return push(verb, first, last) end
  if verb == 'LLEN' then return length end
  if verb == 'PAGE' then return page(x, y, ARGV[last]) end
  if verb == 'LRANGE' then
    local from, to = span(x, y)
    if to - from <= math.max(a.size, 128) or atomic and to - from <= MAX_POP then return read(from, to) end
    return atomic and 'limit' or whole(from) .. ' ' .. whole(to), not atomic
  end
  if verb == 'DEL' then return math.min(length, delete()) end
  if rehearsing and SEARCHES[verb] then return askForSearch(x) end
  if length == 0 then return false end
  if SEARCHES[verb] then return search(verb, first, last, atomic) end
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

-- refusal returns the script's reply if the planned calls cannot be made. They need so many segments on either side of their own.
local function refusal(margin)
  local needed, checked = {}, {}
  for _, call in ipairs(calls) do
    for near = -margin, call.part == WHOLE and -math.huge or margin do
      if not nameOf(call.part + near) then needed[#needed + 1] = call.part + near end
    end
  end
  if #needed > 0 then return {STALE, text, needed} end
  for _, call in ipairs(calls) do
    if call.args[1] and not checked[call.part] then
      local has = call.part == WHOLE and before.cut - before.head or held(call.part, before.cut, before.tail)
      if call.args[1] ~= 'UNLINK' and redis.call('LLEN', nameOf(call.part)) ~= has then return {BROKEN, text} end
      checked[call.part] = true
    end
  end
end

local function carryOut()
  -- Above maxmemory only a script's first write can fail, so one that adds opens with a write that needs memory.
  for _, call in ipairs(calls) do
    if call.args[1] == 'LPUSH' or call.args[1] == 'RPUSH' or call.args[1] == 'LSET' then
      if call ~= calls[1] then failWhenFull() end
      break
    end
  end
  for _, call in ipairs(calls) do
    local reply = redis.call(call.args[1], nameOf(call.part), unpack(call.args, 2))
    hasWritten = hasWritten or call.args[1] ~= 'LRANGE'
    for i = 1, call.into and #reply or 0 do call.into[#call.into + 1] = reply[i] end
  end
end

local function dropPlan()
  a.head, a.cut, a.tail, a.expireAt, deleted, calls = before.head, before.cut, before.tail, before.expireAt, before.deleted, {}
  for i = #dropped, before.dropped + 1, -1 do dropped[i] = nil end
end

-- stepAtOnce plans a step and carries it out, so that a search after it sees its effect. The rehearsal has made a refusal
-- all but impossible. Earlier steps have run by now, so one that comes all the same fails this step alone.
local function stepAtOnce(verb, first, last)
  if a.toward ~= 0 then return 'limit' end
  local reply = step(verb, first, last)
  local refused = refusal(0)
  if refused then
    dropPlan()
    return refused[1] == BROKEN and 'broken' or 'limit'
  end
  carryOut()
  before, calls = state(), {}
  return reply
end

local function eachStep(run)
  if enforced == 0 and a.expireAt > 0 and now() > a.expireAt then run('DEL', 1, 0) end -- an earlier version set no TTL
  local replies, at = {}, 4
  while ARGV[at] do
    local last = at + 1 + ARGV[at + 1]
    local reply, stop = run(ARGV[at], at + 2, last)
    replies[#replies + 1], at = reply, last + 1
    if stop or not atomic and work >= 1000 then break end
  end
  if ARGV[3] ~= '0' and a.head < a.tail then expire('in', ARGV[3], 'NX') end
  return replies
end

-- overLimit returns the script's reply if all steps must run and one cannot. Otherwise an LTRIM could remove what an LRANGE has not read.
local function overLimit(replies)
  for i = 1, atomic and #replies or 0 do
    if replies[i] == 'limit' then return {LIMIT, text} end
  end
end

-- rehearse returns the script's reply if it foresees that steps with searches among them cannot all run. It tries each search on the list as it is now.
local function rehearse(searches)
  rehearsing = true
  local refused = overLimit(eachStep(step)) or refusal(1) -- an edit moves the later steps a little
  rehearsing = false
  dropPlan()
  if refused or #searches > MAX_SEARCHES then return refused or {LIMIT, text} end
  for _, at in ipairs(searches) do
    local found, ended = scan(searchAt(ARGV[at], at + 2))
    if not ended then return {found and LIMIT or BROKEN, text} end
  end
end

local searches, at = {}, 4
while atomic and ARGV[at] do
  if SEARCHES[ARGV[at]] then searches[#searches + 1] = at end
  at = at + 2 + ARGV[at + 1]
end
local replies, refused
if #searches > 0 then
  refused = rehearse(searches)
else
  replies = eachStep(step)
  refused = overLimit(replies) or refusal(0)
end
if refused or KEYS.dryRun then return refused or {OK} end
replies = replies or eachStep(stepAtOnce)
carryOut()
if deleted and a.head == a.tail then
  redis.call('DEL', key, KEYS[4], KEYS[5])
  return {OK, false, replies, dropped}
end
-- A read writes nothing, since its user may not be allowed to.
local same = a.head == original.head and a.cut == original.cut and a.tail == original.tail and a.expireAt == original.expireAt and a.shifts == original.shifts
local unlisted = not same and save()
return {OK, text, replies, dropped, unlisted}

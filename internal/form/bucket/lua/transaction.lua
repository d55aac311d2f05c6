-- Runs commands on the key that key.lua has opened, all or none. It is a form.Share.
-- ARGV[7..]: a seed for random picks; the most elements that the commands may read or remove; then the commands. Each is the name of a
--   function below, how many arguments that has, and how many words the application's command has; then those arguments and words.
--   The words are run on the ordinary key once the split one is deleted, so they are left out where that cannot be.
-- Reply: {OK, the number of the command that has deleted the key or 0, 1 if Go has to see to the deadline, each command's reply},
--   or {REFUSED} if they ask for too much.

-- saveIfAllowed stores a change of the deadline that no command has asked for. The user may lack the right
-- to that, and an error would lose what a pop has taken, and leave the transaction half done.
local unsaved = 0
local function saveIfAllowed()
  if not pcall(save) then unsaved = 1 end
end

-- forgetDeadlineIfEmpty is only for a command that has removed something. A guarded write gives an empty key its
-- deadline before it adds to it, and would never get through while workers poll the key.
local function forgetDeadlineIfEmpty()
  if a.expireAt > 0 and not exists() then
    setDeadline(a, 0)
    saveIfAllowed()
  end
end

local function remove(source, name)
  local reply = write(source == wholeBucket and ownerOf(name) or source, REMOVES, 1, verbs.remove, name)
  if type(reply) == 'table' then error(reply) end
end

local function append(list, items)
  for i = 1, #items do list[#list + 1] = items[i] end
end

local BY = {
  score = {count = 'ZCOUNT', remove = 'ZREMRANGEBYSCORE', least = '-inf', most = '+inf'},
  lex = {count = 'ZLEXCOUNT', remove = 'ZREMRANGEBYLEX', least = '-', most = '+'},
}

local function countBetween(by, low, high)
  local total = 0
  for _, source in ipairs(sources) do total = total + call(BY[by].count, source.key, low, high) end
  return total
end

-- locate returns the cursors of a range, how many of their members come before it, and how many it has at most.
-- By rank it is from low to high. Otherwise it has count members past the first offset, or all if count is negative.
local function locate(by, reverse, low, high, offset, count)
  local cursors, total = {}, 0
  for i, source in ipairs(sources) do
    local c = {bucket = source, at = 0, stop = math.huge}
    if by ~= 'rank' then
      local size, verb = call(BY[by].count, source.key, low, high), BY[by].count
      c.at = size > 0 and call('ZCARD', source.key) - call(verb, source.key, reverse and BY[by].least or low, reverse and high or BY[by].most) or 0
      c.stop, total = c.at + size, total + size
    end
    cursors[i] = c
  end
  if by ~= 'rank' then
    offset, count = tonumber(offset), tonumber(count)
    return cursors, offset, offset < 0 and 0 or math.max(0, math.min(total - offset, count < 0 and total or count))
  end
  low, high = tonumber(low), tonumber(high)
  if low == 0 and high >= 0 and high < 128 then return cursors, 0, high + 1 end -- as for a pop, which so needs no length
  total = length()
  low, high = math.max(0, low < 0 and low + total or low), math.min(total - 1, high < 0 and high + total or high)
  return cursors, low, math.max(0, high - low + 1)
end

-- Each function takes its arguments from ARGV[at] to ARGV[last]. If weigh has one of the same name, that tells how many elements it takes.
-- If needs has one, that names the command which it runs on the anchor.
local run, weigh, needs = {}, {}, {}

function run.nothing() return false end

-- steps: for each its bucket's number, three bytes (effect, how many arguments, which is the element), its verb and its arguments
function run.steps(at, last)
  local replies, removed = {}, false
  while at <= last do
    local bucket, verb, effect, argc, element = buckets[tonumber(ARGV[at])], ARGV[at + 2], byte(ARGV[at + 1], 1, 3)
    if effect == READS then
      replies[#replies + 1] = redis.pcall(verb, bucket.key, unpack(ARGV, at + 3, at + 2 + argc))
    else
      replies[#replies + 1] = write(bucket, effect, element, verb, unpack(ARGV, at + 3, at + 2 + argc))
    end
    removed, at = removed or effect == REMOVES and replies[#replies] == 1, at + 3 + argc
  end
  if removed then forgetDeadlineIfEmpty() end
  return replies
end

-- take is one step that removes a member of a set. It has a weight only if that is missing, so a limit of 0 makes it a condition.
function weigh.take(at) return 1 - call('SISMEMBER', buckets[tonumber(ARGV[at])].key, ARGV[at + 3]) end
run.take = run.steps

function run.describe() return {exists() and 1 or 0, a.expireAt, now()} end

function needs.delete() return 'DEL' end
function run.delete()
  local found = exists()
  a.dying = true
  save()
  return found and 1 or 0
end

function needs.expire(at)
  local deadline = deadlineOf(ARGV[at], ARGV[at + 1], started)
  return deadline > 0 and deadline <= started and 'DEL' or 'SET'
end
function run.expire(at) -- kind ms conditions
  if not exists() or not expire(a, ARGV[at], ARGV[at + 1], ARGV[at + 2]) then return 0 end
  save()
  return 1
end

function run.guard(at) -- ms
  if a.expireAt == 0 and exists() and expire(a, 'in', ARGV[at], '') then saveIfAllowed() end
  return false
end

function run.length()
  catchUp()
  return length()
end

weigh.everything = length
function run.everything(at) -- the command
  catchUp()
  local items = {}
  for _, source in ipairs(sources) do append(items, call(ARGV[at], source.key)) end
  return items
end

function run.count(at) -- by low high
  catchUp()
  return countBetween(unpack(ARGV, at, at + 2))
end

function run.rank(at) -- reverse name withScore
  catchUp()
  local name, rank = ARGV[at + 1], 0
  local score = call('ZSCORE', ownerOf(name).key, name)
  if not score then return false end
  for _, source in ipairs(sources) do rank = rank + countAhead(source, newMember(name, score), ARGV[at] == '1') end
  return ARGV[at + 2] == '1' and {rank, score} or rank
end

local function rangeAt(at) return locate(ARGV[at], ARGV[at + 1] == '1', unpack(ARGV, at + 2, at + 5)) end

function weigh.range(at)
  local limit = tonumber(ARGV[at + 5])
  return limit >= 0 and limit <= 128 and limit or select(3, rangeAt(at))
end

-- range: by reverse low high offset count; "names", "scores" or "number" for what the reply has; 1 if the members are removed
function run.range(at)
  catchUp()
  local cursors, skip, count = rangeAt(at)
  local members, items = merge(cursors, ARGV[at + 1] == '1', skip, count), {}
  for _, member in ipairs(members) do
    items[#items + 1] = member.name
    if ARGV[at + 6] == 'scores' then items[#items + 1] = member.text end
    if ARGV[at + 7] == '1' then remove(member.cursor.bucket, member.name) end
  end
  if ARGV[at + 7] == '1' and #members > 0 then forgetDeadlineIfEmpty() end
  return ARGV[at + 6] == 'number' and #members or items
end

-- trim is a removal by score or by name, with the arguments of range. At rest no journal needs the names, so each bucket takes the command itself.
function weigh.trim(at) return countBetween(ARGV[at], ARGV[at + 2], ARGV[at + 3]) / (moving and 1 or 10) end
function run.trim(at)
  if moving then return run.range(at) end
  local by, low, high, removed = BY[ARGV[at]], ARGV[at + 2], ARGV[at + 3], 0
  for _, source in ipairs(sources) do
    if call(by.count, source.key, low, high) > 0 then removed = removed + write(source, REMOVES, 1, by.remove, low, high) end
  end
  if removed > 0 then forgetDeadlineIfEmpty() end
  return removed
end

-- pick: count, which is negative if an element may come twice; 1 for values; 1 if the elements are removed
function weigh.pick(at)
  local count = tonumber(ARGV[at])
  return count > 128 and math.min(count, length()) or math.abs(count)
end
function run.pick(at)
  catchUp()
  local keys, items, count, picked = {}, {}, tonumber(ARGV[at]), {}
  for i, source in ipairs(sources) do keys[i] = source.key end
  draw(ARGV[3], keys, math.abs(count), count >= 0, ARGV[at + 1] == '1', function(b, names)
    append(items, names)
    picked[sources[b]] = names
  end)
  if ARGV[at + 2] == '1' and #items > 0 then
    for source, names in pairs(picked) do
      for _, name in ipairs(names) do remove(source, name) end
    end
    forgetDeadlineIfEmpty()
  end
  return items
end

-- eachCommand gives visit each command's function name, and where its arguments and its words end.
local function eachCommand(visit)
  local at = 9
  while ARGV[at] do
    local lastArg = at + 2 + ARGV[at + 1]
    visit(ARGV[at], at + 3, lastArg, lastArg + ARGV[at + 2])
    at = lastArg + ARGV[at + 2] + 1
  end
end

-- The commands are weighed on the key as it is before them, since a read that failed later could not stop the removal that follows it.
local weight, deleted, forbidden = 0, false, nil
eachCommand(function(name, at)
  if deleted then return end -- the rest is on an ordinary key
  weight, deleted = weight + (weigh[name] and weigh[name](at) or 0), name == 'delete'
  local verb = needs[name] and needs[name](at)
  if verb and not mayRun(verb, key, key) then forbidden = verb end
end)
if forbidden then
  return redis.error_reply('NOPERM to delete or expire a split key the user needs +set +del +persist on it, and lacks ' .. forbidden .. '; nothing has run')
end
if weight > tonumber(ARGV[8]) then return {REFUSED, 1} end
if KEYS.dryRun then return {OK} end

math.randomseed(ARGV[7])
return untilTurnedAway(function()
  local replies = {OK, 0, 0}
  eachCommand(function(name, at, lastArg, lastWord)
    local reply = false
    if not a.dying then
      reply = run[name](at, lastArg)
      if a.dying then replies[2] = #replies - 2 end
    elseif name == 'guard' then
      unsaved = expireUnlessTimed(key, ARGV[at]) and 0 or 1
    else
      reply = runPlain(lastArg + 1, lastWord)
    end
    replies[#replies + 1] = reply
  end)
  replies[3] = unsaved
  return replies
end)

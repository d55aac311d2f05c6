-- Acts on the manifest at KEYS[1] and its ledger at KEYS[2], as ARGV[1] says.
-- A reply opens with one of these codes (Status in Go). Times are Unix milliseconds, and 0 is never.
local OK, STALE, REFUSED, SHORT, LATE = 0, 1, 2, 3, 4
local FIELD = '\0keytamer-chunks'
local LINGER, MARGIN = 10000, 60000 -- chunks outlive their manifest by at least, and usually, this much
local KEPT, CHORES = 3, 16 -- replaced generations that may linger; entries that one call hands out
local key, ledger, verb = KEYS[1], KEYS[2], ARGV[1]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local keyType = redis.call('TYPE', key).ok

local function whole(n) return string.format('%.0f', n) end
local function later(a, b) return (a == 0 or b == 0) and 0 or math.max(a, b) end
local function plus(at, ms) return at == 0 and 0 or at + ms end
local function outlasts(cover, at) return later(cover, plus(at, LINGER)) == cover end
local function setDeadline(name, at)
  if at == 0 then redis.call('PERSIST', name) else redis.call('PEXPIREAT', name, whole(at)) end
end

local text, m = keyType == 'hash' and redis.call('HGET', key, FIELD), nil
if text then
  local id, epoch, cover, body = string.match(text, '^1 (%w+) (%d+) (%d+) (.*)$')
  if not id then return redis.error_reply('KTBROKEN the manifest is in another format than 1; upgrade keytamer') end
  m = {id = id, epoch = tonumber(epoch), cover = tonumber(cover), body = body}
end
local function save()
  text = table.concat({1, m.id, m.epoch, whole(m.cover), m.body}, ' ')
  redis.call('HSET', key, FIELD, text)
end

-- deadline returns the time that a kind ("never", "in", "at" or "keep") and ms stand for.
local function deadline(kind, ms)
  if kind == 'keep' then
    ms = redis.call('PTTL', key)
    kind = ms < 0 and 'never' or 'in'
    ms = math.max(ms, 1)
  end
  if kind == 'never' then return 0 end
  return math.max(1, math.min(kind == 'in' and now + ms or tonumber(ms), 2 ^ 52))
end

if verb == 'read' then return {OK, keyType, text, m and deadline('keep') or 0, now} end

-- A ledger's entry is "1 state since ends body", under the generation's id. By ends its chunks expire by themselves.
--   w  being written, under a lease until since     r  replaced at since, and its chunks are yet to be told
--   c  committed                                    x  its chunks linger
--   d  to be dropped
local entries, fields = {}, redis.call('HGETALL', ledger)
for i = 1, #fields, 2 do
  local state, since, ends, body = string.match(fields[i + 1], '^1 (%a) (%d+) (%d+) (.*)$')
  if not state then return redis.error_reply('KTBROKEN the ledger is in another format than 1; upgrade keytamer') end
  entries[fields[i]] = {state = state, since = tonumber(since), ends = tonumber(ends), body = body}
end
local function note(id, state, since, ends, body)
  entries[id] = {state = state, since = since, ends = ends, body = body}
  redis.call('HSET', ledger, id, table.concat({1, state, whole(since), whole(ends), body}, ' '))
end
local function isObject(body) return string.find(body, '"kind":"object"', 1, true) end
local function allowWhenFull() redis.call('HDEL', ledger, '') end -- a script that has written may go on above maxmemory

-- The ledger lasts as long as anything that it lists.
local function settle()
  local ends = 1
  for _, e in pairs(entries) do ends = later(ends, e.ends) end
  setDeadline(ledger, ends)
end

-- tidy retires what is not current, and returns chores: state, id and body of each.
local function tidy()
  allowWhenFull()
  local retired, chores = {}, {}
  for id, e in pairs(entries) do
    if e.state == 'w' and now > e.since then
      note(id, 'd', now, e.ends, e.body)
    elseif e.state == 'c' and not (m and m.id == id) then
      note(id, isObject(e.body) and 'd' or 'r', now, e.ends, e.body)
    end
    if entries[id].state == 'r' or entries[id].state == 'x' then retired[#retired + 1] = id end
  end
  table.sort(retired, function(a, b) return entries[a].since > entries[b].since end)
  for i, id in ipairs(retired) do
    local e = entries[id]
    if i > KEPT or now > e.since + LINGER then note(id, 'd', now, e.ends, e.body) end
  end
  for id, e in pairs(entries) do
    if (e.state == 'r' or e.state == 'd') and #chores < CHORES then chores[#chores + 1] = {e.state, id, e.body} end
  end
  settle()
  return chores
end

local function isCurrent(id) return (m and m.id or '') == id end
local function barred(condition) return condition == 'NX' and keyType ~= 'none' or condition == 'XX' and keyType == 'none' end
local function publish(id, cover, body, at)
  redis.call('UNLINK', key)
  m = {id = id, epoch = 0, cover = cover, body = body}
  save()
  note(id, 'c', now, cover, body)
  setDeadline(key, at)
  if at > 0 and at <= now then m = nil end
end

if verb == 'begin' then -- id body lease condition kind ms. Reply: until when the chunks are to live
  if barred(ARGV[5]) then return {REFUSED} end
  local at, lease = deadline(ARGV[6], ARGV[7]), now + ARGV[4]
  local cover = isObject(ARGV[3]) and 0 or plus(later(at, now), MARGIN)
  note(ARGV[2], 'w', lease, later(cover, lease), ARGV[3])
  settle()
  return {OK, cover}
end

-- commit id cover condition kind ms [expected]: expected is the id of the manifest to replace, or empty for none.
-- Reply: chores, and if none was expected the plain value that was there.
if verb == 'commit' then
  local e, cover, at = entries[ARGV[2]], tonumber(ARGV[3]), deadline(ARGV[5], ARGV[6])
  if not e or e.state ~= 'w' then return {LATE} end
  if ARGV[7] and not isCurrent(ARGV[7]) then return {STALE} end
  if not outlasts(cover, at) then return {SHORT, plus(at, MARGIN)} end
  if ARGV[7] == '' and keyType ~= 'string' and keyType ~= 'none' then return {STALE} end
  local old = ARGV[7] == '' and redis.call('GET', key)
  if barred(ARGV[4]) then return {REFUSED, {}, old} end
  publish(ARGV[2], cover, e.body, at)
  return {OK, tidy(), old}
end

if verb == 'adopt' then -- id body length: makes a plain string the part KEYS[3]
  if keyType ~= 'string' or redis.call('STRLEN', key) ~= tonumber(ARGV[4]) then return {STALE} end
  local at = deadline('keep')
  note(ARGV[2], 'c', now, plus(at, MARGIN), ARGV[3])
  redis.call('RENAME', key, KEYS[3])
  setDeadline(KEYS[3], plus(at, MARGIN))
  publish(ARGV[2], plus(at, MARGIN), ARGV[3], at)
  return {OK, tidy()}
end

if verb == 'restore' then -- id expected: makes the part KEYS[3] the plain string
  local e, at = entries[ARGV[2]], deadline('keep')
  if not e or e.state ~= 'w' or redis.call('EXISTS', KEYS[3]) == 0 then return {LATE} end
  if not isCurrent(ARGV[3]) then return {STALE} end
  redis.call('HDEL', ledger, ARGV[2])
  redis.call('RENAME', KEYS[3], key)
  setDeadline(key, at)
  entries[ARGV[2]], m = nil, nil
  return {OK, tidy()}
end

if verb == 'replace' then -- expected command...: the command deletes or sets the key
  if not isCurrent(ARGV[2]) then return {STALE} end
  redis.call(unpack(ARGV, 3))
  m = nil
  return {OK, tidy()}
end

-- expire expected kind ms conditions epoch cover: the caller has made the chunks of that epoch last until cover.
-- A later deadline must reach the chunks first, and an earlier one the manifest. Reply: whether the chunks are owed
-- an earlier one, and the manifest.
if verb == 'expire' then
  if not isCurrent(ARGV[2]) then return {STALE} end
  local had, at = deadline('keep'), deadline(ARGV[3], ARGV[4])
  local function asked(condition) return string.find(ARGV[5], condition, 1, true) end
  if (at == 0 or asked('XX')) and had == 0 or asked('NX') and had > 0
    or asked('GT') and (had == 0 or at <= had) or asked('LT') and had > 0 and at >= had then
    return {REFUSED}
  end
  if at > 0 and at <= now then
    redis.call('UNLINK', key)
    m = nil
    return {OK, tidy()}
  end
  local cover, owed = tonumber(ARGV[6]) == m.epoch and later(m.cover, tonumber(ARGV[7])) or m.cover, false
  if not outlasts(cover, at) then return {SHORT, plus(at, MARGIN), text} end
  if at > 0 and not isObject(m.body) and (cover == 0 or cover > at + 2 * MARGIN) then
    m.epoch, cover, owed = m.epoch + 1, at + MARGIN, true
  end
  allowWhenFull()
  if cover ~= m.cover then
    m.cover = cover
    save()
    note(m.id, 'c', now, cover, m.body)
    settle()
  end
  setDeadline(key, at)
  return {OK, {}, owed and text}
end

if verb == 'done' then -- state id ...: these chores are done
  allowWhenFull()
  for i = 2, #ARGV, 2 do
    local id, e = ARGV[i + 1], entries[ARGV[i + 1]]
    if e and ARGV[i] == 'd' then
      redis.call('HDEL', ledger, id)
      entries[id] = nil
    elseif e and e.state == 'r' then
      note(id, 'x', e.since, now + LINGER, e.body)
    end
  end
  settle()
  return {OK}
end

-- tidy [id body]: gives up that generation too, unless it was committed. Its writer may have gone on after its lease.
if ARGV[2] and not isCurrent(ARGV[2]) and (not entries[ARGV[2]] or entries[ARGV[2]].state == 'w') then
  allowWhenFull()
  note(ARGV[2], 'd', now, 0, ARGV[3])
end
return {OK, tidy()}

-- An entry of the generation list is "1 state since ends body", under the generation's id. Ends is when its chunks expire by themselves, or 0.
--   w  being written, under a lease until since
--   c  committed
--   s  stray: its manifest was found gone at since, and may have been renamed
--   h  held: given up at since, which a failover could still forget. A position precedes its body
--   r  replaced at since, and its chunks have yet to get their short TTL
--   x  its chunks have that TTL, and linger for reads that are under way
--   d  to be dropped
-- The entry PENDING, in the state p, is no generation; it says that the current one is not settled (see settle.go).
local PENDING = '+'
local KEPT, CHORES = 3, 16 -- replaced generations that may linger; entries that one call hands out
local SOON, HOUR = 800, 3600000 -- doors look once a second
local entries, fields = {}, redis.call('HGETALL', generations)
for i = 1, #fields, 2 do
  local state, since, ends, body = string.match(fields[i + 1], '^1 (%a) (%d+) (%d+) (.*)$')
  if not state then return redis.error_reply('KTBROKEN the generation list is in another format than 1; upgrade keytamer') end
  local e = {state = state, since = tonumber(since), ends = tonumber(ends), body = body}
  if state == 'h' then e.position, e.body = string.match(body, '^(%S+) (.*)$') end
  entries[fields[i]] = e
end

local function note(id, state, since, ends, body, position)
  entries[id] = {state = state, since = since, ends = ends, body = body, position = position}
  redis.call('HSET', generations, id, table.concat({1, state, whole(since), whole(ends), position and position .. ' ' .. body or body}, ' '))
end
local function forget(id)
  entries[id] = nil
  redis.call('HDEL', generations, id)
end
local function allowWhenFull() redis.call('HDEL', generations, '') end -- a script that has written may go on above maxmemory
local function isObject(body) return string.find(body, '"kind":"object"', 1, true) end

-- isOutsideSlot reports whether a generation lies outside the key's slot, where a failover of the manifest does not bring it back.
local function isOutsideSlot(body) return isObject(body) or not string.find(body, '"slot":' .. slot .. ',"lanes":1[,}]') end

-- The generation list lasts as long as anything that it lists.
local function timeGenerations()
  local ends = 1
  for _, e in pairs(entries) do ends = later(ends, e.ends) end
  setDeadline(generations, ends)
end

-- replicasHaveSeen reports whether every replica has seen that a held generation was given up. Its position is "history:offset:replicas".
-- A replica that has left since then, or since the generation was written, may be the new primary, and gets an hour.
local function replicasHaveSeen(e)
  local r, old = replicas(), now > e.since + HOUR
  if r.alone or r.id == '' then return r.alone or old end
  local offset, counted = string.match(e.position, '^' .. r.id .. ':(%d+):(%d+)$')
  local begun = string.match(e.body, '"replicas":"' .. r.id .. ':(%d+)"') or 0
  return offset ~= nil and r.acked >= tonumber(offset) and (old or r.count >= math.max(counted, begun))
end

-- isCrowded reports whether so much is held for the replicas that a new generation must stay in the key's slot, where none is ever held.
local function isCrowded(body)
  local held, bytes = 0, 0
  for _, e in pairs(entries) do
    if e.state == 'h' and not replicasHaveSeen(e) then
      held, bytes = held + 1, bytes + (isObject(e.body) and 0 or string.match(e.body, '"stored":(%d+)'))
    end
  end
  if isObject(body) then return held >= 64 end
  return held >= 16 or held >= KEPT and bytes >= 8 * 2 ^ 20
end

local function retire(id, e, since) note(id, isObject(e.body) and 'd' or 'r', since, e.ends, e.body) end

-- An object has no TTL, so its entry has no end. Its body gets the key's deadline instead, which a manifest keeps when it is renamed.
local function noteDeadline()
  local e = m and isObject(m.body) and entries[m.id]
  if e and e.state == 'c' then note(m.id, 'c', e.since, e.ends, string.sub(m.body, 1, -2) .. ',"expireAt":' .. whole(deadline('keep')) .. '}') end
end

-- strayUntil returns when a stray is given up: after an hour, or as soon as its manifest must have expired, whatever its name is by then.
local function strayUntil(e)
  local ends = tonumber(string.match(e.body, '"expireAt":(%d+)') or e.ends)
  return math.min(e.since + HOUR, ends > 0 and ends or math.huge)
end

-- giveUp retires a generation, or holds it if a failover could bring back a manifest that needs it.
local function giveUp(id, e)
  if isOutsideSlot(e.body) and not replicas().alone then
    note(id, 'h', now, e.ends, e.body, '-')
  elseif e.state == 'c' or e.state == 's' then
    retire(id, e, now)
  else -- nobody is reading it
    note(id, 'd', now, e.ends, e.body)
  end
end

-- A manifest that was renamed looks from here like one that was deleted, but most servers have never run RENAME.
local function mayBeRenamed()
  local stats = redis.pcall('INFO', 'commandstats')
  return type(stats) ~= 'string' or string.find(stats, 'cmdstat_rename', 1, true)
end

-- review advances the states of the generations that were not current when this script began. With all, none is kept as a stray.
-- The server's offset does not include what a script writes until that ends, so a generation gets its position from a later script.
local began = m and m.id
local function review(all)
  local newStray
  for id, e in pairs(entries) do
    if id == began then
      if e.state == 's' or e.state == 'h' then note(id, 'c', now, e.ends, e.body) end -- it was renamed back
    elseif e.state == 'c' and not isCurrent(id) and not all and mayBeRenamed() then
      note(id, 's', now, e.ends, e.body)
      newStray = id
    elseif e.state == 'c' and not isCurrent(id) or e.state == 'w' and now > e.since then
      giveUp(id, e)
    end
  end
  -- Only the newest stray is kept, so that a key which is set and deleted again and again cannot pile them up.
  for id, e in pairs(entries) do
    if e.state == 's' and (all or (newStray or id) ~= id or now > strayUntil(e)) then giveUp(id, e) end
    e = entries[id]
    if e.state == 'h' and replicasHaveSeen(e) then
      retire(id, e, e.since)
    elseif e.state == 'h' and replicas().id ~= '' and not string.find(e.position, replicas().id, 1, true) and e.since < now then
      local r = replicas()
      note(id, 'h', e.since, e.ends, e.body, table.concat({r.id, whole(r.offset), r.count}, ':'))
    end
  end
end

-- patience returns how long to leave alone something that has waited for replicas since then.
local function patience(since) return math.min(math.max(SOON, math.floor((now - since) / 4)), 30000) end

-- nextLook returns in how many milliseconds somebody should look at the key again, or false. It is no later than within.
local function nextLook(within)
  local function by(ms) within = math.max(1, math.min(within or HOUR, ms)) end
  local at = m and deadline('keep') or 0
  if at > 0 then by(at - now + 1) end
  for _, e in pairs(entries) do
    if e.state == 'h' or e.state == 'p' then by(patience(e.since)) end
    if e.state == 's' then by(strayUntil(e) - now + 1) end
  end
  return within or false
end

-- isEvicting reports whether the server is about to make room by evicting keys. Whatever lingers then pushes out values in use.
local function isEvicting()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' or string.find(info, 'maxmemory_policy:noeviction', 1, true) then return false end
  local used, limit = tonumber(string.match(info, '\nused_memory:(%d+)') or 0), tonumber(string.match(info, '\nmaxmemory:(%d+)') or 0)
  return limit > 0 and used >= 0.8 * limit
end

-- Reads do not touch the generation list, so it is evicted sooner than a value in use, whose manifest then stands in for its entry.
-- That is not for an object, which a copy of the key in another database may share.
local unlisted = m and not isObject(m.body) and {state = 'c', ends = m.cover, body = m.body}

-- tidy retires what is not current. It returns work: nextLook, and chores with the state, id and body of each.
local function tidy(all)
  allowWhenFull()
  review(all)
  noteDeadline()
  local replaced = began and not isCurrent(began) and (entries[began] or unlisted)
  if replaced then giveUp(began, replaced) end
  if entries[PENDING] and not (m and string.find(entries[PENDING].body, m.id, 1, true)) then forget(PENDING) end
  local retired, chores, within = {}, {}, nil
  for id, e in pairs(entries) do
    if e.state == 'r' or e.state == 'x' then retired[#retired + 1] = id end
    if e.state == 'r' and e.ends > 0 and not m then within = LINGER end -- which takes the key off the agenda
  end
  table.sort(retired, function(a, b) return entries[a].since > entries[b].since end)
  local kept = #retired > 0 and isEvicting() and 0 or KEPT -- a reader that loses its generation starts again
  for i, id in ipairs(retired) do
    local e = entries[id]
    if i > kept or now > e.since + LINGER then note(id, 'd', now, e.ends, e.body) end
  end
  for id, e in pairs(entries) do
    if (e.state == 'r' or e.state == 'd') and #chores < CHORES then chores[#chores + 1] = {e.state, id, e.body} end
  end
  timeGenerations()
  return {nextLook(within), chores}
end


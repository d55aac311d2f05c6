-- The verbs that change a manifest or its generation list. The parts that one names are the KEYS between the generation list and the last.
local function conditionFails(condition) return condition == 'NX' and keyType ~= 'none' or condition == 'XX' and keyType == 'none' end
local function lacksParts() return #KEYS > 3 and redis.call('EXISTS', unpack(KEYS, 3, #KEYS - 1)) < #KEYS - 3 end
local function publish(id, cover, body, at)
  redis.call('UNLINK', key)
  m = {id = id, epoch = 0, cover = cover, body = body}
  save()
  note(id, 'c', now, cover, body)
  setDeadline(key, at)
  if at > 0 and at <= now then
    m = nil
    giveUp(id, entries[id])
  end
end

if verb == 'begin' then -- id body lease condition kind ms. Reply: until when the chunks are to live
  if conditionFails(args[5]) then return {REFUSED} end
  local body, at, lease = args[3], deadline(args[6], args[7]), now + args[4]
  if isOutsideSlot(body) and isCrowded(body) then return {CROWDED} end
  if isOutsideSlot(body) and replicas().count > 1 then
    body = string.format('%s,"replicas":"%s:%d"}', string.sub(body, 1, -2), replicas().id, replicas().count)
  end
  local cover = isObject(body) and 0 or plus(later(at, now), MARGIN)
  note(args[2], 'w', lease, later(cover, lease), body)
  timeGenerations()
  return {OK, cover}
end

-- commit id cover history condition kind ms [expected]: expected is the id of the manifest to replace, or empty for none.
-- The parts must be here; a history that is not empty has been seen to hold the others of this slot.
-- Reply: work, and if none was expected the plain value that was there.
if verb == 'commit' then
  local e, cover, at, expected = entries[args[2]], tonumber(args[3]), deadline(args[6], args[7]), args[8]
  if not e or e.state ~= 'w' or lacksParts() or args[4] ~= '' and args[4] ~= replicas().id then return {LATE} end
  if expected and not isCurrent(expected) then return {STALE} end
  if not outlasts(cover, at, LINGER) then return {SHORT, plus(at, MARGIN)} end
  if expected == '' and keyType ~= 'string' and keyType ~= 'none' then return {STALE} end
  local old = expected == '' and redis.call('GET', key)
  if conditionFails(args[5]) then return {REFUSED, {}, old} end
  publish(args[2], cover, e.body, at)
  if m and string.find(m.body, '"spare":true', 1, true) then note(PENDING, 'p', now, 1, m.id) end
  return {OK, tidy(), old}
end

if verb == 'adopt' then -- id body length: makes a plain string the part KEYS[3]
  if keyType ~= 'string' or redis.call('STRLEN', key) ~= tonumber(args[4]) then return {STALE} end
  local at = deadline('keep')
  note(args[2], 'c', now, plus(at, MARGIN), args[3])
  redis.call('RENAME', key, KEYS[3])
  setDeadline(KEYS[3], plus(at, MARGIN))
  publish(args[2], plus(at, MARGIN), args[3], at)
  return {OK, tidy()}
end

-- restore id expected pieces: makes the part KEYS[4] the plain string. KEYS[3] has a byte for each piece that it has got.
if verb == 'restore' then
  local e, at = entries[args[2]], deadline('keep')
  if not e or e.state ~= 'w' or lacksParts() or redis.call('GET', KEYS[3]) ~= string.rep('+', args[4]) then return {LATE} end
  if not isCurrent(args[3]) then return {STALE} end
  forget(args[2])
  redis.call('UNLINK', KEYS[3])
  redis.call('RENAME', KEYS[4], key)
  setDeadline(key, at)
  m = nil
  return {OK, tidy()}
end

if verb == 'replace' then -- expected command...: the command deletes or sets the key. If it names parts, one must be missing.
  if not isCurrent(args[2]) or #KEYS > 3 and not lacksParts() then return {STALE} end
  redis.call(unpack(args, 3))
  m = nil
  return {OK, tidy()}
end

-- expire expected kind ms conditions epoch cover: the caller has made the chunks of that epoch last until cover.
-- A later deadline must reach the chunks first, and an earlier one the manifest and its replicas. The kind "keep" only
-- fits the chunks to the deadline that the key has. Reply: work, and the manifest if the chunks may now get an earlier one.
if verb == 'expire' then
  if not isCurrent(args[2]) then return {STALE} end
  local had, at, keep = deadline('keep'), deadline(args[3], args[4]), args[3] == 'keep'
  if not keep and not mayExpire(had, at, args[5]) then return {REFUSED} end
  if at > 0 and at <= now then
    redis.call('UNLINK', key)
    m = nil
    return {OK, tidy()}
  end
  local cover, owed = tonumber(args[6]) == m.epoch and later(m.cover, tonumber(args[7])) or m.cover, false
  if not outlasts(cover, at, keep and MARGIN - SOON or LINGER) then return {SHORT, plus(at, MARGIN), text} end
  if at > 0 and not isObject(m.body) and (cover == 0 or cover > at + 2 * MARGIN) then
    m.epoch, cover, owed = m.epoch + 1, at + MARGIN, true
  end
  allowWhenFull()
  local unsure = false
  if cover ~= m.cover or owed then
    m.cover, unsure = cover, not replicas().alone and replicas().id ~= ''
    save()
    note(m.id, 'c', now, cover, m.body)
    if unsure then note(PENDING, 'p', now, 1, m.id) end
    timeGenerations()
  end
  if not keep then setDeadline(key, at) end
  noteDeadline()
  -- A key that had a deadline is on the agenda already, and the look at that time finds a later one. So only a first or nearer one is added.
  local unlisted = at > 0 and (had == 0 or at < had)
  return {OK, {(unsure or unlisted) and nextLook(), {}}, owed and replicas().alone and text}
end

-- free id state: has the parts linger, or unlinks them. Whoever asks may have its orders from a primary that was deposed.
if verb == 'free' then
  local e = entries[args[2]]
  if isCurrent(args[2]) or e and not string.find('rxd', e.state, 1, true) then return {STALE} end
  for i = 3, #KEYS - 1 do
    if args[3] == 'd' then redis.call('UNLINK', KEYS[i]) else redis.call('PEXPIRE', KEYS[i], LINGER) end
  end
  return {OK}
end

if verb == 'done' then -- state id ...: these chores are done
  allowWhenFull()
  for i = 2, #args, 2 do
    local id, e = args[i + 1], entries[args[i + 1]]
    if e and e.state == 'd' and args[i] == 'd' then
      forget(id)
    elseif e and e.state == 'r' then
      note(id, 'x', e.since, now + LINGER, e.body)
    end
  end
  timeGenerations()
  return {OK}
end

if verb == 'pend' then -- expected body: sets what the current generation waits for, or with an empty body that it is settled
  if not isCurrent(args[2]) then return {STALE} end
  allowWhenFull()
  if not entries[m.id] then note(m.id, 'c', now, m.cover, m.body) end -- the generation list was evicted
  if args[3] == '' then forget(PENDING) else note(PENDING, 'p', now, 1, args[3]) end
  timeGenerations()
  return {OK, {nextLook(), {}}}
end

if verb == 'abandon' then -- id body: gives up that generation unless it is in use. Somebody may have written to it late.
  local e = entries[args[2]]
  if not isCurrent(args[2]) and (not e or e.state == 'w' or e.state == 'x') then
    allowWhenFull()
    giveUp(args[2], {ends = 0, body = args[3]})
  end
  return {OK, tidy()}
end

-- tidy all. Reply: work, the manifest, and what it waits for.
return {OK, tidy(args[2] == '1'), text, entries[PENDING] and entries[PENDING].body or ''}

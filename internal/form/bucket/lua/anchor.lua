-- Reads or changes the anchor at KEYS[1], as ARGV[1] says. The reply is
-- {code, the anchor or else the key's type, the server's time}.
local verb, key = ARGV[1], KEYS[1]
local a, text = loadAnchor(key)

local function reply(code)
  return {code, text or redis.call('TYPE', key).ok, now()}
end

-- start id body type: KEYS are the key, the whole layout's bucket, and its control keys.
if verb == 'start' then
  if redis.call('TYPE', key).ok ~= ARGV[4] then return reply(REFUSED) end
  local ttl = redis.call('PTTL', key)
  local at = ttl >= 0 and math.min(now() + ttl, 2 ^ 53) or 0
  redis.call('RENAME', key, KEYS[2])
  redis.call('PERSIST', KEYS[2])
  for i = 3, #KEYS do newControl(KEYS[i], 1, at) end
  noteEmpty(KEYS[3], '', 0, false)
  text = saveAnchor({key = key, ttlRev = 1, expireAt = at, owed = 0, dying = false, id = ARGV[2], body = ARGV[3]})
  return reply(OK)
end

if a and a.unsaved then
  -- A user who may only read still gets the anchor, unless it has to be buried.
  local saved, result = pcall(saveAnchor, a)
  if saved then text = result elseif a.dying then error(result, 0) end
end
if verb == 'read' then return reply(OK) end
if verb == 'locate' then return {OK, a and not a.dying and a.body or '', history() or ''} end
if not a or a.id ~= ARGV[2] then return reply(GONE) end

if verb == 'bury' then
  redis.call('DEL', key)
  text = nil
  return reply(OK)
end
if a.dying then return reply(GONE) end

if verb == 'edit' then -- id body newBody server, if that matters: KEYS[2], if it is given, is a part that must be gone
  if a.body ~= ARGV[3] or KEYS[2] and redis.call('EXISTS', KEYS[2]) == 1 then return reply(STALE) end
  if ARGV[5] ~= '' and ARGV[5] ~= history() then return reply(STALE) end
  a.body = ARGV[4]
elseif verb == 'restore' then -- id body: KEYS are the key, the whole layout's bucket, and its control keys and journals
  if a.body ~= ARGV[3] then return reply(STALE) end
  for i = 3, #KEYS, 2 do
    if redis.call('HGET', KEYS[i], 'own') == '0' then return reply(STALE) end
  end
  if redis.call('EXISTS', KEYS[2]) == 0 then
    redis.call('DEL', key)
  else
    redis.call('RENAME', KEYS[2], key)
    -- A deadline of this very millisecond would free the key here, in line.
    if a.expireAt > 0 then redis.call('PEXPIREAT', key, math.max(a.expireAt, now() + 2)) end
  end
  redis.call('UNLINK', unpack(KEYS, 3))
  text = nil
  return reply(OK)
elseif verb == 'kill' then -- id [ttlRev]
  if ARGV[3] and a.ttlRev ~= tonumber(ARGV[3]) then return reply(REFUSED) end
  a.dying = true
elseif verb == 'expire' then -- id kind ms conditions
  if not expire(a, ARGV[3], ARGV[4], ARGV[5]) then return reply(REFUSED) end
elseif verb == 'emptied' then -- id ttlRev
  if a.ttlRev ~= tonumber(ARGV[3]) or not expire(a, 'never') then return reply(REFUSED) end
elseif verb == 'pushed' then -- id ttlRev
  if a.owed == 0 or a.owed > tonumber(ARGV[3]) then return reply(REFUSED) end
  a.owed = 0
elseif verb == 'raise' then -- id ttlRev: a control key has this revision, so a failover has lost it here
  if a.ttlRev >= tonumber(ARGV[3]) then return reply(REFUSED) end
  a.ttlRev = ARGV[3] + 1
  a.owed = a.ttlRev
end
text = saveAnchor(a)
return reply(OK)

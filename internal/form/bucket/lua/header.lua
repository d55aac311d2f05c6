-- An anchor is MAGIC, "1 ttlRev expireAt owed dying id " and JSON. Only Go parses the JSON.
--
-- The key's deadline is the anchor's own TTL, so that the commands of a client without the rule mean what
-- they do on any key. The expireAt in the text is what the control keys are told of it, and has a leading 0.
-- Without that 0 the anchor has been saved with no TTL, and the text is the truth.
local MAGIC = '\0keytamer-split:'

-- setDeadline changes a.expireAt; 0 is none. A control key whose deadline is too early does no harm, since it only sends
-- a client to the anchor. So the control keys are owed a push only for a first deadline, a nearer one, or its removal.
local function setDeadline(a, at)
  a.ttlRev = a.ttlRev + 1
  if a.expireAt == 0 or at < a.expireAt then a.owed = a.ttlRev end
  a.expireAt = at
end

-- loadAnchor returns the parsed anchor, and its text. It returns nil for any other value.
-- If the text and the TTL disagree, or the deadline in the text has passed, a.unsaved is set.
local function loadAnchor(key)
  if redis.call('TYPE', key).ok ~= 'string' or redis.call('GETRANGE', key, 0, #MAGIC - 1) ~= MAGIC then
    return nil
  end
  local text = redis.call('GET', key)
  local rev, at, owed, dying, id, body = string.match(text, '^1 (%d+) (%d+) (%d+) (%d) (%w+) (.*)$', #MAGIC + 1)
  if not rev then return nil, text end
  local a = {key = key, ttlRev = tonumber(rev), expireAt = tonumber(at), owed = tonumber(owed),
    dying = dying == '1', id = id, body = body}
  if a.dying then return a, text end

  local CLOCK_SLACK_MS = 20 -- TIME and PTTL may read the clock at different moments
  local ttl = redis.call('PTTL', key)
  if ttl >= 0 then
    local deadline = math.min(now() + ttl, 2 ^ 53)
    a.unsaved = math.abs(deadline - a.expireAt) > CLOCK_SLACK_MS
    if a.unsaved then setDeadline(a, deadline) end
  elseif a.expireAt > 0 then
    a.unsaved = true
    if string.sub(at, 1, 1) == '0' then setDeadline(a, 0) else a.dying = now() > a.expireAt end
  end
  return a, text
end

local function saveAnchor(a)
  local timed = a.expireAt > 0 and not a.dying
  local text = MAGIC .. string.format('1 %.0f %s%.0f %.0f %d %s ', a.ttlRev, timed and '0' or '', a.expireAt, a.owed, a.dying and 1 or 0, a.id) .. a.body
  local set = {'SET', a.key, text}
  -- A deadline of this very millisecond would remove the anchor before the script has ended.
  if timed then set[4], set[5] = 'PXAT', whole(math.max(a.expireAt, now() + 2)) end
  local refusal = redis.pcall(unpack(set)).err
  if refusal then
    -- A write that needs no memory lets the SET pass above maxmemory. It must not be DEL:
    -- while the slot is being moved, a script is stopped at a key that is missing.
    if string.find(refusal, 'OOM', 1, true) then redis.call('PERSIST', a.key) end
    redis.call(unpack(set))
  end
  return text
end

-- expire does EXPIRE or PERSIST to a, and returns whether that changed it. A past deadline sets dying.
local function expire(a, kind, ms, conditions)
  local t = now()
  local at = deadlineOf(kind, ms, t)
  if not mayExpire(a.expireAt, at, conditions or '') then return false end
  if at > 0 and at <= t then a.dying = true else setDeadline(a, at) end
  return true
end

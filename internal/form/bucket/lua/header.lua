-- An anchor is MAGIC, "1 ttlRev expireAt owed dying id " and JSON. Only Go reads the JSON.
local MAGIC = '\0keytamer-split:'

-- loadAnchor returns the parsed anchor, and its text. It returns nil for any other value.
local function loadAnchor(key)
  if redis.call('TYPE', key).ok ~= 'string' or redis.call('GETRANGE', key, 0, #MAGIC - 1) ~= MAGIC then
    return nil
  end
  local text = redis.call('GET', key)
  local rev, at, owed, dying, id, body = string.match(text, '^1 (%d+) (%d+) (%d+) (%d) (%w+) (.*)$', #MAGIC + 1)
  if not rev then return nil, text end
  return {key = key, ttlRev = tonumber(rev), expireAt = tonumber(at), owed = tonumber(owed),
    dying = dying == '1', id = id, body = body}, text
end

local function saveAnchor(a)
  local text = MAGIC .. string.format('1 %.0f %.0f %.0f %d %s ', a.ttlRev, a.expireAt, a.owed, a.dying and 1 or 0, a.id) .. a.body
  -- A write that needs no memory lets the SET pass above maxmemory. It must not be DEL:
  -- while the slot is being moved, a script is stopped at a key that is missing.
  redis.call('PERSIST', a.key)
  redis.call('SET', a.key, text)
  return text
end

-- setDeadline changes a.expireAt; 0 is none. A guard with too early a deadline only makes a
-- client look at the anchor, so the guards are owed a push only when it has come nearer, or is gone.
local function setDeadline(a, at)
  a.ttlRev = a.ttlRev + 1
  if a.expireAt == 0 or at < a.expireAt then a.owed = a.ttlRev end
  a.expireAt = at
end

-- expire does EXPIRE or PERSIST to a, and returns whether that changed it. The kind is "in",
-- "at" or "never"; conditions holds any of NX, XX, GT and LT. A past deadline sets dying.
local function expire(a, kind, ms, conditions)
  local had = a.expireAt > 0
  if kind == 'never' then
    if had then setDeadline(a, 0) end
    return had
  end
  local t = now()
  local at = math.min(kind == 'in' and t + ms or tonumber(ms), 2 ^ 53)
  local function asked(condition) return string.find(conditions, condition, 1, true) end
  if asked('NX') and had or asked('XX') and not had
    or asked('GT') and (not had or at <= a.expireAt) or asked('LT') and had and at >= a.expireAt then
    return false
  end
  if at <= t then a.dying = true else setDeadline(a, at) end
  return true
end


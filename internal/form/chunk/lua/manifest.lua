-- Reads the manifest at KEYS[1], whose generation list is KEYS[2]. ARGV has the key's slot, and then args, which start with a verb.
-- A reply opens with one of these codes. Times are Unix milliseconds, and 0 is never.
local OK, STALE, REFUSED, SHORT, LATE, CROWDED = 0, 1, 2, 3, 4, 5
local FIELD = '\0keytamer-chunks'
local LINGER, MARGIN = 10000, 60000 -- chunks outlive their manifest by at least, and usually, this much
local key, generations, slot, args = KEYS[1], KEYS[2], ARGV[1], {unpack(ARGV, 2)}
local verb, now, keyType = args[1], now(), redis.call('TYPE', key).ok

local function later(a, b) return (a == 0 or b == 0) and 0 or math.max(a, b) end
local function plus(at, ms) return at == 0 and 0 or at + ms end
local function outlasts(cover, at, by) return later(cover, plus(at, by)) == cover end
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
local function isCurrent(id) return (m and m.id or '') == id end

-- deadline returns the time that a kind ("never", "in", "at" or "keep") and ms stand for.
local function deadline(kind, ms)
  if kind == 'keep' then
    ms = redis.call('PTTL', key)
    kind = ms < 0 and 'never' or 'in'
    ms = math.max(ms, 1)
  end
  return math.min(deadlineOf(kind, ms, now), 2 ^ 52)
end

if verb == 'read' then return {OK, keyType, text, m and deadline('keep') or 0} end


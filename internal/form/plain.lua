-- errorText returns an error that pcall has caught, from its code on. Redis 6.2 puts the script's name and a dash before some.
local function errorText(caught)
  local text = type(caught) == 'table' and caught.err or tostring(caught)
  return string.match(text, ': %-(%u+ .*)$') or (string.gsub(text, '^%-', ''))
end

-- stopIfTurnedAway ends the script at a reply with which a server turns away all that writes. Only a script's first write gets one, so nothing has run.
local TURNED_AWAY = {OOM = true, READONLY = true, MISCONF = true, NOREPLICAS = true}
local function stopIfTurnedAway(reply)
  if type(reply) == 'table' and reply.err and TURNED_AWAY[string.match(errorText(reply), '^%u+')] then error(reply) end
  return reply
end

-- mayRun reports whether the server has a command and lets the user run it. Before Redis 7 a script cannot ask, and takes that for granted.
local function mayRun(...)
  local check = rawget(redis, 'acl_check_cmd')
  if not check then return true end
  local known, allowed = pcall(check, ...)
  return known and allowed
end

-- runPlain runs the command in ARGV[first] to ARGV[last] on ordinary keys. It returns the reply as form.PlainReply reads it.
local function runPlain(first, last)
  local reply = stopIfTurnedAway(redis.pcall(unpack(ARGV, first, last)))
  if type(reply) == 'table' and reply.ok then return {'+', reply.ok} end
  if type(reply) == 'number' and math.abs(reply) > 9e15 then -- Lua has rounded it
    local name, key = string.lower(ARGV[first]), ARGV[first + 1]
    if name == 'hincrby' then return {':', redis.call('HGET', key, ARGV[first + 2])} end
    if string.find(name, '^[id][ne]cr') then return {':', redis.call('GET', key)} end
  end
  return {'', reply}
end

-- expireUnlessTimed gives an ordinary key its guard's TTL. It returns false if the user may not, since the writes before it must stand.
local function expireUnlessTimed(key, ms)
  return (pcall(function()
    if redis.call('PTTL', key) == -1 then redis.call('PEXPIRE', key, ms) end
  end))
end

-- untilTurnedAway returns what run does, or the error of stopIfTurnedAway as the script's reply, which then begins with its code.
local function untilTurnedAway(run)
  local finished, reply = pcall(run)
  return finished and reply or redis.error_reply(errorText(reply))
end


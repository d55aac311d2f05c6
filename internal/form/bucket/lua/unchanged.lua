-- Makes the HDEL and ZREM of op.lua conditional: each has the element, then the value or score that it must have,
-- then the permit that the control key must have, or 0 if none is needed; see package cold.
local server = redis
local redis = {call = server.call, pcall = function(verb, bucket, name, value, ...)
  if (verb == 'HDEL' or verb == 'ZREM' or verb == 'SREM') and ... ~= '0' and server.call('HGET', KEYS[1], 'permit') ~= ... then
    return 0
  elseif verb == 'HDEL' then
    return server.call('HGET', bucket, name) == value and server.call(verb, bucket, name) or 0
  elseif verb == 'ZREM' then
    local score = server.call('ZSCORE', bucket, name)
    return score and tonumber(score) == tonumber(value) and server.call(verb, bucket, name) or 0
  elseif verb == 'SREM' then
    return server.call(verb, bucket, name)
  end
  return server.pcall(verb, bucket, name, value, ...)
end}
server.call('HDEL', KEYS[1], '') -- lets the journal be written above maxmemory


-- keytamer: runs a command unless one of its keys is split.
for _, key in ipairs(KEYS) do
  if redis.call('TYPE', key).ok == 'string' and redis.call('GETRANGE', key, 0, 15) == '\0keytamer-split:' then return {} end
end
return redis.pcall(unpack(ARGV))

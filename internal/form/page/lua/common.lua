local key = KEYS[1]

-- may reports whether the user may run a command. Asking first keeps refusals out of ACL LOG. Redis 6.2 cannot be asked.
local function may(...)
  if not redis.acl_check_cmd then return true end
  local known, allowed = pcall(redis.acl_check_cmd, ...)
  return known and allowed
end

-- ends returns a digest of so many items at each end of a list.
local function ends(n)
  local function digest(from, to) return redis.sha1hex(table.concat(redis.call('LRANGE', key, from, to), '\0')) end
  return digest(0, n - 1), digest(-n, -1)
end

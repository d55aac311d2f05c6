-- now returns the server's time in Unix milliseconds.
local function now()
  local t = redis.call('TIME')
  return t[1] * 1000 + math.floor(t[2] / 1000)
end

-- whole spells a number with all its digits, where Lua would write 1e+15.
local function whole(n) return string.format('%.0f', n + 0) end


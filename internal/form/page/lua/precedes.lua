-- namePrecedes goes by bytes, since Lua's own < follows the locale.
local function namePrecedes(x, y, reverse)
  if reverse then x, y = y, x end
  for i = 1, math.min(#x, #y) do
    local c, d = string.byte(x, i), string.byte(y, i)
    if c ~= d then return c < d end
  end
  return #x < #y
end


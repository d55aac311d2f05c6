-- Deadlines are in Unix milliseconds, and 0 is none.

-- deadlineOf returns the deadline that a form.Expiry asks for. The kind is "in", "at" or "never".
local function deadlineOf(kind, ms, now)
  return kind == 'never' and 0 or math.max(1, math.min(kind == 'in' and now + ms or tonumber(ms), 2 ^ 53))
end

-- mayExpire reports whether EXPIRE or PERSIST changes the deadline old to new. Conditions has any of NX, XX, GT and LT.
local function mayExpire(old, new, conditions)
  local function asked(condition) return string.find(conditions, condition, 1, true) end
  if old == 0 then return new > 0 and not asked('XX') and not asked('GT') end
  return not (asked('NX') or asked('GT') and new <= old or asked('LT') and new >= old)
end


-- Runs another package's script on a key in parts. Combine fills in the form's script, the other script and the form's adapter.
-- KEYS: the form's, then the other's. ARGV: how many keys and arguments the form has, its arguments, then the other's.
local function formScript(KEYS, ARGV)
%s
end
local function otherScript(KEYS, ARGV)
%s
end
local formKeys, formArgs = {unpack(KEYS, 1, ARGV[1])}, {unpack(ARGV, 3, 2 + ARGV[2])}
local refusal

-- runForm runs the form's script with these arguments. Any code but 0 ends the whole script, with that reply.
local function runForm(args)
  local reply = formScript(formKeys, args)
  if reply[1] == 0 then return reply end
  refusal = reply
  error('the form has refused', 0)
end

local function runOther(onKey)
  return otherScript({onKey = onKey, unpack(KEYS, 1 + ARGV[1])}, {unpack(ARGV, 3 + ARGV[2])})
end

local finished, reply = pcall(function()
%s
end)
if finished or refusal then return refusal or reply end
error(reply, 0)

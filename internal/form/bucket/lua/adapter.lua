-- Makes each command of another script one run of op.lua, with a step for each element; see form.Combine.
-- The form's arguments have one step for each element that the script may use. Its header says where the element lies.
local OK, STALE, READS, ADDS, REMOVES, MAY_ADD = 0, 2, 0, 1, 2, 3
-- For each command: that of its steps, how many arguments a step takes, and its effect.
local STEPS = {
  HMGET = {'HGET', 1, READS}, HSET = {'HSET', 2, ADDS}, HDEL = {'HDEL', 1, REMOVES}, HSETNX = {'HSETNX', 2, ADDS},
  HINCRBY = {'HINCRBY', 2, MAY_ADD}, HINCRBYFLOAT = {'HINCRBYFLOAT', 2, MAY_ADD},
  SMISMEMBER = {'SISMEMBER', 1, READS}, SADD = {'SADD', 1, ADDS}, SREM = {'SREM', 1, REMOVES},
  ZMSCORE = {'ZSCORE', 1, READS}, ZADD = {'ZADD', 2, ADDS}, ZREM = {'ZREM', 1, REMOVES},
}

-- A write that is copied to another node could outlast a failover that undoes the other script's own.
local anchor = redis.pcall('GET', formKeys[#formKeys])
if type(anchor) ~= 'string' or string.find(anchor, '"spread":true', 1, true) then return {STALE, 1} end

local headers, emptied = {}, 0
for i = 2, #formArgs, 3 do headers[formArgs[i + 2]] = formArgs[i] end

local function onKey(command, ...)
  local verb, width, effect = unpack(STEPS[command])
  local words, args, element = {...}, {formArgs[1]}, verb == 'ZADD' and 2 or 1
  for i = 1, #words, width do
    local header, n = headers[words[i + element - 1]], #args
    args[n + 1] = string.sub(header, 1, 2) .. string.char(effect, width, element) .. string.sub(header, 6)
    args[n + 2], args[n + 3], args[n + 4] = verb, unpack(words, i, i + width - 1)
  end
  local replies, sum = runForm(args), 0
  emptied = math.max(emptied, replies[2])
  for i = 3, #replies do
    if type(replies[i]) == 'table' or effect == MAY_ADD then return replies[i] end
    if effect ~= READS then sum = sum + replies[i] end
  end
  return effect == READS and {unpack(replies, 3)} or sum
end

local reply = runOther(onKey)
return {OK, emptied, reply}

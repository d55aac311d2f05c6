end
-- The application's script is the function main, which ends above. It sees the local redis, which is
-- replaced below. ARGV ends with names to look at first, and a word: "t" to tell or "q", and their number.
local function install(api) redis = api --[[ALIAS]] end
local redis, find, type, last = redis, string.find, type, table.remove(ARGV)
local pass, seen, simple, stopped, told = redis.pcall, {}, {}, nil, nil
--[[FORM]]
local function hex(text) return (string.gsub(text, '.', function(c) return string.format('%02x', string.byte(c)) end)) end

-- look stops the script at a key in parts, and keeps the first undeclared key of each rule that allows a split.
local function look(key, when)
  if seen[key] then return end
  seen[key] = true
  if markOf(key, --[[MANIFESTS]]) then
    stopped = 'KTREFUSED keytamer has stopped the script ' .. when .. ' a key that is stored in parts: ' .. hex(key)
    error(stopped, 0)
  end
  if string.sub(last, 1, 1) ~= 't' then return end
  for i = 1, #KEYS do if KEYS[i] == key then return end end
  local rule = --[[FIRST]]
  if rule and rule > 0 then
    told = told or {}
    told[rule] = told[rule] or hex(key)
  end
end

local function check(key)
  if type(key) == 'number' then key = tostring(key) end
  if type(key) == 'string' and (--[[COVERED]]) then look(key, 'at') end
end

-- SORT puts each element in place of the first star of a pattern. A field may follow.
local function checkSort(words)
  local elements
  for i = 4, #words do
    local option = string.lower(tostring(words[i - 1]))
    local before, after = string.match(tostring(words[i]), '^([^*]*)%*(.*)$')
    if before and (option == 'by' or option == 'get') then
      after = string.match(after, '^(.-)%->.') or after
      elements = elements or pass(words[1], words[2], 'BY', 'nosort')
      for _, element in ipairs(elements) do check(before .. element .. after) end
    elseif option == 'store' then
      check(words[i])
    end
  end
end

-- checkAll is for a command that is not known to have one key, first. Positions count from the first argument.
local function checkAll(words)
  if type(words[1]) ~= 'string' then return end
  local name, n = string.lower(words[1]), #words - 1
  local from, to, step, count = 1, 1, 1, 0
  if name == 'sort' or name == 'sort_ro' then checkSort(words)
  --[[LAYOUTS]]
  else simple[words[1]] = true end
  for i = from, to < 0 and n + 1 + to or to, step do check(words[i + 1]) end
  if count > 0 then
    for i = count + 1, math.min(n, count + (tonumber(words[count + 1]) or 0) * step), step do check(words[i + 1]) end
  end
end

-- raise fails as redis.call does. The server names the line of the function that raises, so that is made on the caller's.
local function raise(reply)
  local line = tonumber(string.match(select(2, pcall(error, '', 4)) or '', ':(%d+):')) or 1
  local _, raiser = pcall(function() return loadstring(string.rep('\n', line - 1) .. 'error(...)', '@user_script') end)
  if type(raiser) ~= 'function' then raiser = error end
  raiser(redis.REDIS_VERSION and reply or reply.err, 0)
end

local function sender(raises)
  return function(...)
    local name, key = ...
    if stopped then error(stopped, 0) end
    if simple[name] then check(key) else checkAll({...}) end
    local reply = pass(...)
    if raises and type(reply) == 'table' and reply.err then raise(reply) end
    return reply
  end
end

for _ = 1, tonumber(string.sub(last, 2)) do look(table.remove(ARGV), 'before') end
install(setmetatable({call = sender(true), pcall = sender(false)}, {__index = redis}))
local result = main()
if stopped then error(stopped, 0) end
if not told then return result end

-- A reply has no room for more, so the keys and the reply itself go into an error, which the door takes apart.
-- A reply that is long, or has kinds that only RESP3 has, goes as it is.
local out, room = {}, 65536
local function encode(v, depth)
  local kind = type(v)
  room = room - 8 - (kind == 'string' and #v or 0)
  if room < 0 or depth > 8 then return false end
  if kind == 'string' then out[#out + 1] = '$' .. #v .. '\r\n' .. v .. '\r\n'
  elseif kind == 'number' then out[#out + 1] = string.format(':%d\r\n', v)
  elseif v == true then out[#out + 1] = ':1\r\n'
  elseif kind ~= 'table' then out[#out + 1] = '$-1\r\n'
  elseif getmetatable(v) or v.err or v.double or v.map or v.set or v.big_number or v.verbatim_string then return false
  elseif type(v.ok) == 'string' then out[#out + 1] = '+' .. string.gsub(v.ok, '[\r\n]', ' ') .. '\r\n'
  else
    local head, n = #out + 1, 0
    out[head] = ''
    for _, element in ipairs(v) do
      if not encode(element, depth + 1) then return false end
      n = n + 1
    end
    out[head] = '*' .. n .. '\r\n'
  end
  return true
end
if not encode(result, 0) then return result end
local text = 'KTREACHED ' .. hex(table.concat(out))
for _, key in pairs(told) do text = text .. ' ' .. key end
return {err = text}

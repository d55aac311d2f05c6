-- What pull.lua, apply.lua and copy.lua share. In each, the names come in runs that share a bucket, and a run
-- has a head: "names,place,counter". The place is that of the bucket's empty bit, and is left out if it has none.
local MAX_BYTES = 262144
local verbs = VERBS[ARGV[1]]

local function parseRun(head)
  local names, place, group = string.match(head, '^(%d+),(%d*),(%d*)$')
  return tonumber(names), tonumber(place), group
end

-- unsure reports whether a bucket is missing that is not known to be empty.
local function unsure(bitsKey, bucket, place, group)
  return place and redis.call('EXISTS', bucket) == 0 and not hasBit(emptyBits(bitsKey, group), place)
end

-- fetch reads runs from the buckets KEYS[first] to KEYS[last]. Each run is its head and its names, from ARGV[at] on.
-- It stops early once the values add up to MAX_BYTES. It returns a refusal, or nil, the values and the names.
local function fetch(mode, bitsKey, first, last, at)
  local ARGV, isSet = ARGV, ARGV[1] == 'set'
  local values, names, n, bytes = {}, {}, 0, 0
  local chunk = 4 -- chunks grow, so that a few huge values cannot come in one call
  for b = first, last do
    local count, place, group = parseRun(ARGV[at])
    local from, stop = at + 1, at + count
    if (mode == 'copy' or mode == 'first') and unsure(bitsKey, KEYS[b], place, group) then return {UNSURE, n, 0} end
    while from <= stop do
      if bytes >= MAX_BYTES then return nil, values, names end
      local to = math.min(stop, from + chunk - 1)
      if mode == 'first' then
        for i, ttl in ipairs(redis.call('HTTL', KEYS[b], 'FIELDS', to - from + 1, unpack(ARGV, from, to))) do
          if ttl >= 0 then return {REFUSED, ARGV[from + i - 1]} end
        end
      end
      local got = redis.call(verbs.get, KEYS[b], unpack(ARGV, from, to))
      for i = 1, #got do
        local value = got[i]
        if isSet then value = value == 1 and '' end
        values[n + i], names[n + i] = value, ARGV[from + i - 1]
        if value then bytes = bytes + #value end
      end
      n, from, chunk = n + #got, to + 1, math.min(chunk * 4, 64)
    end
    at = stop + 1
  end
  return nil, values, names
end

-- firstUnsure checks the follower's buckets from KEYS[first] on, whose heads are from ARGV[at] on.
-- It returns a refusal, or nil and which of them are absent.
local function firstUnsure(bitsKey, first, at)
  local absent, n = {}, 0
  if redis.call('EXISTS', unpack(KEYS, first)) > #KEYS - first then return nil, absent end
  for b = first, #KEYS do
    local count, place, group = parseRun(ARGV[at + b - first])
    absent[b] = redis.call('EXISTS', KEYS[b]) == 0
    if absent[b] and unsure(bitsKey, KEYS[b], place, group) then return {UNSURE, n, 1} end
    n = n + count
  end
  return nil, absent
end

-- store changes the follower's bucket KEYS[b], with the arguments that add and those that remove.
local function store(control, bitsKey, b, head, absent, adds, removes)
  local _, place, group = parseRun(head)
  local change = #adds > 0 and redis.call(verbs.add, KEYS[b], unpack(adds)) or 0
  if #removes > 0 then change = change - redis.call(verbs.remove, KEYS[b], unpack(removes)) end
  if change == 0 then return end
  if place and (absent or change < 0 and redis.call('EXISTS', KEYS[b]) == 0) then noteEmpty(bitsKey, group, place, not absent) end
  if group ~= '' then redis.call('HINCRBY', control, 'n' .. group, change) end
end


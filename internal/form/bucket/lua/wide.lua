-- Makes op.lua a transaction on a key whose parts all share its slot: adds DEL and expiry as
-- steps. The caller names every lane, and the reply's second item says whether the key is deleted.
-- KEYS end with the other side's control keys, the whole layout's bucket (or any key), and the anchor.
-- ARGV[2..6]: the anchor's id and body; its type; how many other control keys; a byte for each lane,
-- which is 1 if the whole layout owns it.
local wide = {key = KEYS[#KEYS]}
do
  local MAX_LAG = 1000
  local a = loadAnchor(wide.key)
  if not a or a.dying or a.id ~= ARGV[2] or a.body ~= ARGV[3] then return {STALE, 1} end
  local verbs, wholeBucket, onWhole = VERBS[ARGV[4]], KEYS[#KEYS - 1], ARGV[6]
  local allControls, buckets = {unpack(KEYS, #KEYS - 1 - ARGV[5], #KEYS - 2)}, {}
  for l = 1, #onWhole do
    allControls[#allControls + 1] = KEYS[l]
    if string.byte(onWhole, l) == 0 then buckets[#buckets + 1] = l end
  end

  -- laneCount sums a control key's counters n0, n1, ..., one for every 128 buckets of its lane.
  local function laneCount(control)
    local fields, sum = redis.call('HGETALL', control), 0
    for i = 1, #fields, 2 do
      if string.find(fields[i], '^n%d') then sum = sum + fields[i + 1] end
    end
    return sum
  end

  local function lag()
    local sum = 0
    for _, l in ipairs(buckets) do sum = sum + redis.call('ZCARD', KEYS[#onWhole + l]) end
    return sum
  end
  if #buckets > 0 and #buckets < #onWhole then
    local behind = lag()
    if behind > MAX_LAG and redis.call(verbs.card, wholeBucket) <= behind + 256 then return {LAGGING, 1} end
  end

  local function exists()
    for _, l in ipairs(buckets) do
      if laneCount(KEYS[l]) > 0 then return true end
    end
    if #buckets == #onWhole then return false end
    -- The bucketed lanes are empty, so what the whole bucket still has of them is in their journals.
    local left = redis.call(verbs.card, wholeBucket)
    if left > lag() then return true end
    for _, l in ipairs(buckets) do
      for _, name in ipairs(redis.call('ZRANGE', KEYS[#onWhole + l], 0, -1)) do
        local value = redis.call(verbs.get, wholeBucket, name)[1]
        if value and value ~= 0 then left = left - 1 end
      end
    end
    return left > 0
  end

  local function save()
    if a.dying then
      redis.call('UNLINK', wide.key, unpack(allControls))
      wide.deleted = true
      return
    end
    local owed = a.owed > 0
    a.owed = 0
    saveAnchor(a)
    for _, control in ipairs(owed and allControls or {}) do
      if redis.call('EXISTS', control) == 1 then redis.call('HSET', control, 'ttlRev', a.ttlRev, 'expireAt', a.expireAt) end
    end
  end

  function wide.removed()
    if a.expireAt > 0 and not exists() then
      setDeadline(a, 0)
      save()
    end
  end

  -- A wide step's arguments are a kind ("del" or as for expire), ms, conditions, and the command's own.
  function wide.run(verb, first, last)
    if wide.deleted and verb == 'GUARD' then
      return redis.call('PTTL', wide.key) == -1 and redis.call('PEXPIRE', wide.key, ARGV[first + 1]) or 0
    end
    if verb == 'GUARD' and a.expireAt > 0 then return 0 end
    if wide.deleted then return redis.pcall(verb, wide.key, unpack(ARGV, first + 3, last)) end
    local found = exists()
    if ARGV[first] == 'del' then
      a.dying = true
    elseif not found or not expire(a, ARGV[first], ARGV[first + 1], ARGV[first + 2]) then
      return 0
    end
    save()
    return found and 1 or 0
  end
end


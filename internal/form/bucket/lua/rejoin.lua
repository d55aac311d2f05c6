-- Brings a side of a spread lane back into use after its server has changed; see rejoin.go. KEYS[1] is its control key,
-- and KEYS[2] its journal.
local verb, control, id = ARGV[1], KEYS[1], history()
local own, seq, since, copied, server, peer, deposed, suspect, blind, sealed =
  unpack(redis.call('HMGET', control, 'own', 'seq', 'since', 'copied', 'server', 'peer', 'deposed', 'suspect', 'blind', 'sealed'))
if not own then return {GONE} end
if not id then return {REFUSED} end
own, seq, since = own == '1', tonumber(seq), tonumber(since) or 0
allowWhenFull(control)

-- meet server replaced peer own seq since: the other side now runs on that server, which has replaced another, and is in that state.
-- From here on this side accepts messages from that server only. Peer is the one that the caller has seen here, so that a late
-- call cannot undo a newer one. The reply is this side's server and state, which the caller passes on to confirm.
if verb == 'meet' then
  if peer ~= ARGV[2] and (ARGV[2] == deposed or (peer or '') ~= ARGV[4]) then return {REFUSED} end
  if peer and peer ~= ARGV[2] then
    suspect = ARGV[2]
    redis.call('HSET', control, 'suspect', suspect)
    -- A follower that has copies of writes which its owner has forgotten must not serve whole-key reads.
    if ARGV[5] == '1' and not own and seq > tonumber(ARGV[6]) and since <= tonumber(ARGV[7]) then redis.call('HSET', control, 'behind', suspect) end
  end
  redis.call('HSET', control, 'peer', ARGV[2], 'deposed', ARGV[3])
  return {OK, id, own and 1 or 0, seq, since, tonumber(copied) or 0, suspect and 1 or 0, server == id and 1 or 0}
end

if id ~= ARGV[2] then return {REFUSED} end

if verb == 'doubt' then -- server: the other side no longer accepts this server's messages, so this side must rejoin
  redis.call('HSET', control, 'server', 'none')
  return {OK}
end

-- confirm server since first layout [the other side's reply to meet]: ends the doubt. First is 1 on the side that had the
-- lane first, and layout is the other side's. The caller leaves the reply out if nothing rests on the other side.
local met = ARGV[6]
if server == id or since ~= tonumber(ARGV[3]) or met and met == deposed then return {REFUSED} end
if met and sealed ~= ARGV[5] then
  local other = {own = ARGV[7] == '1', seq = tonumber(ARGV[8]), since = tonumber(ARGV[9]), copied = tonumber(ARGV[10]),
    suspect = ARGV[11] == '1', confirmed = ARGV[12] == '1'}
  -- A side that took the lane later got everything from this one, whatever this server remembers.
  local yields = other.own and other.confirmed or other.since > since or other.since == since and ARGV[4] ~= '1'
  if other.suspect or server then redis.call('HSET', control, 'suspect', id) end
  -- This side has acknowledged a copy that it has forgotten since, so it lacks writes which no journal lists.
  if yields and other.copied > seq then redis.call('HSET', control, 'behind', id) end
  -- This side may have served after the other took over: to callers who did not check the server, or after two failovers that crossed.
  if yields and own and (blind or not server or server == 'none') then redis.call('HSET', control, 'clash', 1 + redis.call('ZCARD', KEYS[2])) end
  if yields then
    -- If the other side has given, a number above its own hands the lane back, and stops a take that is on its way here.
    redis.call('HSET', control, 'own', 0, 'frozenUntil', 0, 'seq', math.max(seq, other.seq) + (other.own and 0 or 1))
  elseif own then
    redis.call('HSET', control, 'seq', math.max(seq, other.seq))
  elseif not other.own and seq == other.seq then -- this side has given, and the other must be able to take
    redis.call('HSET', control, 'seq', seq + 1)
  end
end
if met then redis.call('HSET', control, 'peer', met) end
redis.call('HSET', control, 'server', id)
return {OK}

-- Takes an element from one list to another, or to its own other end. Either may be segmented or ordinary.
-- KEYS: the source's, then the destination's. An ordinary list has only its own.
-- ARGV: how many keys the source has; the id of each list, or nothing for an ordinary one; LPOP or RPOP; LPUSH or RPUSH.
-- Reply: {MOVED, the element or false, the last reply of steps.lua or false for each list}, or {REFUSED, which list, its reply or error}.
local MOVED, REFUSED, SOURCE, DESTINATION = 0, 1, 1, 2
local keys, last = {{unpack(KEYS, 1, ARGV[1])}, {unpack(KEYS, 1 + ARGV[1])}}, {false, false}

-- on runs a command of one argument on a list. It returns the reply, or nil and the whole script's.
local function on(which, verb, argument)
  local id = ARGV[1 + which]
  if id == '' then
    local reply = redis.pcall(verb, keys[which][1], argument)
    if type(reply) == 'table' and reply.err then return nil, {REFUSED, which, reply.err} end
    return verb == 'LINDEX' and {reply} or reply
  end
  last[which] = runSteps(keys[which], {id, '1', '0', verb, '1', argument})
  if last[which][1] ~= 0 then return nil, {REFUSED, which, last[which]} end
  return last[which][3][1]
end

-- Reading the element shows that its part is declared and sound. So the pop, which comes last, cannot be turned away.
-- An element that would go back to its own end stays where it is, since the pop would then meet another part.
local found, refusal = on(SOURCE, 'LINDEX', ARGV[4] == 'LPOP' and '0' or '-1')
local element = found and found[1] or false
local changes = element and not (keys[SOURCE][1] == keys[DESTINATION][1] and string.sub(ARGV[4], 1, 1) == string.sub(ARGV[5], 1, 1))
if changes then refusal = select(2, on(DESTINATION, ARGV[5], element)) end
if changes and not refusal then refusal = select(2, on(SOURCE, ARGV[4], '1')) end
return refusal or {MOVED, element, last[SOURCE], last[DESTINATION]}

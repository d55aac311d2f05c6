-- Removes parts that lie in their key's slot. The caller may have judged by a primary that has been deposed
-- since, so this looks again, on the server where it acts.
-- KEYS: the anchor; then control keys and journals in turn, or else a control key that must be gone in a cleanup, and buckets.
-- ARGV: the layout's id; in a cleanup the anchor's JSON; 1 if the parts are control keys and journals.
local a, text = loadAnchor(KEYS[1])
if text and string.find(text, ARGV[1], 1, true) and not (a and a.dying) then
  if not a or a.body ~= ARGV[2] then return {STALE} end
  if ARGV[3] ~= '1' and redis.call('EXISTS', KEYS[2]) == 1 then return {STALE} end
  for i = 2, ARGV[3] == '1' and #KEYS or 0, 2 do
    if redis.call('HGET', KEYS[i], 'own') == '1' then return {STALE} end
  end
end
redis.call('UNLINK', unpack(KEYS, ARGV[3] == '1' and 2 or 3))
return {OK}

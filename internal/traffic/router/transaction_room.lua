-- Stops a transaction on a server that is out of memory. It is a form.Share that does all its work in the dry run, and changes nothing.
-- KEYS: any key of the transaction. A user who may not SET it is not stopped.
if not KEYS.dryRun or not mayRun('SET', KEYS[1], '') then return {0} end
return untilTurnedAway(function()
  -- The server asks for memory before it looks at the condition, which never holds.
  stopIfTurnedAway(redis.pcall('SET', KEYS[1], '', redis.call('EXISTS', KEYS[1]) == 1 and 'NX' or 'XX'))
  return {0}
end)

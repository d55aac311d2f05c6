-- Reply: how many of KEYS are missing, and the fields of replicas on the server that says so.
local r = replicas()
return {#KEYS - redis.call('EXISTS', unpack(KEYS)), r.id, r.offset, r.acked, r.alone and 1 or 0, r.heard and 1 or 0}

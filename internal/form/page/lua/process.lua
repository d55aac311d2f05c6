-- Follows the pages of a scan. Reply: {the name of this server process, whether the key is still there}.
-- A user that may not call INFO gets an address in the process's memory, which is random too.
local info = may('INFO', 'server') and redis.pcall('INFO', 'server')
return {type(info) == 'string' and string.match(info, 'run_id:(%x+)') or tostring(redis), redis.call('EXISTS', key)}

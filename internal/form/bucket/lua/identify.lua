-- Makes the checks of view.lua, and names the server process that has the buckets. The name is empty if INFO is not allowed.
local info = redis.pcall('INFO', 'server')
return {OK, unsure, type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''}

-- replicas says what a failover of this server could forget, by what INFO tells:
--   id, offset  the history that it writes, and how far that has come; the id is empty if INFO is refused
--   alone       no replica could take over
--   count       how many replicas are connected
--   acked       the offset that all of them have reached, or -1 if one is away or is taking a full copy
--   heard       one has answered just now, as none does for a primary that has been deposed
local known
local function replicas()
  if known then return known end
  known = {id = '', offset = 0, alone = false, count = 0, acked = -1, heard = false}
  local info = redis.pcall('INFO', 'replication')
  local id = type(info) == 'string' and string.match(info, 'master_replid:(%x+)')
  if not id then return known end
  known.id, known.offset = string.sub(id, 1, 16), tonumber(string.match(info, 'master_repl_offset:(%d+)') or 0)
  local least = known.offset
  for line in string.gmatch(info, '\nslave%d+:([^\r]*)') do
    if not string.find(line, ',port=0,', 1, true) then -- a tool that follows by SYNC has no port, and never takes over
      local online = string.find(line, ',state=online', 1, true)
      known.count, least = known.count + 1, math.min(least, online and tonumber(string.match(line, ',offset=(%d+)')) or -1)
      known.heard = known.heard or online ~= nil and tonumber(string.match(line, ',lag=(%d+)') or 0) <= 2
    end
  end
  if known.count > 0 then
    known.acked = least
  elseif not string.find(info, 'repl_backlog_active:1', 1, true) then -- the backlog waits for a replica that is away
    known.alone = true
  elseif not string.find(info, 'second_repl_offset:-1', 1, true) then -- a promoted replica has one from its former life
    local stats = redis.pcall('INFO', 'stats')
    known.alone = type(stats) == 'string' and string.find(stats, 'sync_full:0\r\nsync_partial_ok:0\r', 1, true) ~= nil
  end
  return known
end


-- Runs the shares of a transaction, all or none. Join fills in their scripts, each as a function of KEYS and ARGV.
-- KEYS: each share's. ARGV: how many shares; for each its script's number, and how many keys and arguments it has; each share's arguments.
-- Reply: {0, each share's reply}, or {n, the refusal of the n-th share}
local scripts = {
%s
}

local function slice(all, from, count)
  local part = {}
  for i = 1, count do part[i] = all[from + i - 1] end
  return part
end

local shares, key, arg = {}, 1, 2 + 3 * ARGV[1]
for n = 1, ARGV[1] do
  local script, keys, args = scripts[tonumber(ARGV[3 * n - 1])], ARGV[3 * n], ARGV[3 * n + 1]
  shares[n] = {script = script, keys = slice(KEYS, key, keys), args = slice(ARGV, arg, args)}
  key, arg = key + keys, arg + args
end

-- The first share needs no dry run, since nothing has run if it refuses.
for n = 2, #shares do
  local share = shares[n]
  share.keys.dryRun = true
  local reply = share.script(share.keys, share.args)
  if reply.err then return reply end
  if reply[1] ~= 0 then return {n, reply} end
  share.keys.dryRun = nil
end

local replies = {0}
for n, share in ipairs(shares) do
  local reply = share.script(share.keys, share.args)
  if reply.err then return reply end
  if reply[1] ~= 0 and n == 1 then return {n, reply} end
  if reply[1] ~= 0 then return redis.error_reply('KTBROKEN a key has turned the transaction away after its check, so only a part of it has run') end
  replies[n + 1] = reply
end
return replies

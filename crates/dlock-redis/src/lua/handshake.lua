-- Runs once on each new connection, after term.lua.
--
-- ARGV: a key under the prefix; '1' to count replicas; the keys that may hold the term's record.
-- Returns INFO, the term, the milliseconds since a promotion (or -1), and the replicas to wait for.

local info = redis.call('INFO')
local term, history, replicas = read_term(info)
if tonumber(string.match(info, 'redis_version:(%d+)')) < 7 or not string.find(term, '^master') then
  return { info, term, -1, 0 }
end

-- A script that is refused half-way is not undone, and could leave a lock that never expires.
local key = ARGV[1]
for _, command in ipairs {
  { 'DEL', key }, { 'EXISTS', key }, { 'GET', key }, { 'HDEL', key, 'f' }, { 'HGET', key, 'f' },
  { 'HGETALL', key }, { 'HRANDFIELD', key }, { 'HSET', key, 'f', 'v' }, { 'PEXPIRE', key, '1' },
  { 'PEXPIREAT', key, '1' }, { 'PEXPIRETIME', key }, { 'PUBLISH', 'dlock:0', 'm' },
  { 'SET', key, 'v' }, { 'TIME' },
} do
  if not redis.acl_check_cmd(unpack(command)) then
    return redis.error_reply('NOPERM the user may not run ' .. command[1] .. ' for locks under this prefix')
  end
end

-- INFO tells neither when a server was promoted nor how many replicas it has lost. So the first
-- client to meet a history notes the time, and every client notes the most replicas.
-- The offset is reset when the backlog is freed or a first replica attaches. The count of bytes is not.
local promoted = not string.find(info, 'second_repl_offset:-1', 1, true)
  or string.find(info, 'total_net_repl_input_bytes:[1-9]')
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local since = now
replicas = ARGV[2] == '1' and replicas or 0
for index = 3, #ARGV do
  local stored = redis.pcall('GET', ARGV[index])
  -- In a cluster, a key whose slot is on the move is an error.
  if type(stored) ~= 'table' then
    local noted, at, most = string.match(stored or '', '^(%x+) (%d+) (%d+)$')
    if noted == history then
      since, replicas = tonumber(at), math.max(replicas, tonumber(most))
    end
    if promoted or replicas > 0 then
      -- If memory is full, holders must still renew, and the next client only waits longer.
      redis.pcall('SET', ARGV[index], string.format('%s %.0f %d', history, since, replicas))
    end
    break
  end
end
return { info, term, promoted and math.max(now - since, 0) or -1, replicas }

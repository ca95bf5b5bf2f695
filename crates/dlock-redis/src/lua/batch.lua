-- Applies a batch. A lock with one claim is a hash with one field, which takes few commands:
--
--   ID -> TOKEN ROUND RECORD    and the key's expiry is the claim's
--
-- Everything else is left to queue.lua, which renames that field. So whoever finds it is alone.

if term ~= '' and term ~= read_term(call('INFO', 'replication')) then
  return redis.error_reply('TERM the server has changed its role or its replicas')
end

local queue, lone_prefix

local function in_queue(key, op, id, payload)
  queue = queue or load_queue()
  return queue(key, op, id, payload)
end

local function enter(key, op, id, record, free)
  if not free and call('EXISTS', key) == 1 then return in_queue(key, op, id, record) end
  if paused then return PAUSED end
  -- A batch's entries come last, so its new locks have different names and can share a token.
  if not lone_prefix then
    local shared = next_token(0)
    lone_prefix = { shared, format('%.0f %s ', shared, proposal) }
  end
  call('HSET', key, id, lone_prefix[2] .. record)
  call('PEXPIRE', key, ttl)
  return lone_prefix[1]
end

local function apply(key, op, id, payload)
  if op == 'w' and on_hash('HDEL', key, id) == 1 then
    freed(key)
    return WITHDRAWN
  end
  local lone = op == 'r' and on_hash('HGET', key, id)
  if not lone then return in_queue(key, op, id, payload) end
  call('PEXPIRE', key, ttl)
  local own, round, rest = match(lone, '^(%d+) (%d+)( .*)$')
  if payload == '' then return tonumber(own) end
  -- The payload is the token that RedLock's majority settled on. It and the round are kept as in a queue.
  if payload ~= own then next_token(tonumber(payload)) end
  if tonumber(proposal) > tonumber(round) then round = proposal end
  call('HSET', key, id, payload .. ' ' .. round .. rest)
  return tonumber(payload)
end

local replies, entering, new_keys = {}, {}, {}

-- A request that fails is answered with the error's text, and leaves its neighbours alone.
local function answer(index, action, op, free)
  local ok, reply = pcall(action, KEYS[index], op, ARGV[7 + 2 * index], ARGV[8 + 2 * index], free)
  replies[index] = not ok and type(reply) == 'table' and reply.err or reply
end

for index = 1, #KEYS do
  local op = sub(ops, index, index)
  if op == 'e' or op == 't' then
    entering[#entering + 1], new_keys[#new_keys + 1], replies[index] = index, KEYS[index], op
  else
    answer(index, apply, op)
  end
end

local free, entered = #new_keys > 1 and call('EXISTS', unpack(new_keys)) == 0, {}
for _, index in ipairs(entering) do
  answer(index, enter, replies[index], free and not entered[KEYS[index]])
  entered[KEYS[index]] = true
end

if token and counter ~= '' then
  local lead = math.max(token - now, 0) / 1000
  redis.pcall('SET', counter, format('%.0f', token), 'PX', lead < 1 and keep or format('%.0f', keep + lead))
end
return replies

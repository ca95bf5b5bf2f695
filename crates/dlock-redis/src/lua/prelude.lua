-- What batch.lua and queue.lua share. The script is term.lua, this, queue.lua and batch.lua.
--
-- ARGV: the eight values below, then an id and a payload for each of KEYS.
--   ops       a letter for each key: enter, try, renew, withdraw, inspect, ask to stop, force out
--   ttl       the lease in milliseconds
--   keep      for how many milliseconds the counter outlives its token
--   counter   the key of the last token, or ''
--   term      the term that the server must still be in, or ''
--   paused    '1' during the restart grace
--   announce  the command that wakes Redisson's waiters, or ''
--   proposal  RedLock's least token, which also numbers the client's rounds; otherwise '0'
local ops, ttl, keep, counter, term, paused, announce, proposal = unpack(ARGV, 1, 8)
local call, format, match, sub = redis.call, string.format, string.match, string.sub
local redlock = proposal ~= '0'
paused = paused == '1'

-- A reply above zero is a token.
local WAITING, BUSY, PAUSED, REVOKED, WITHDRAWN, ABSENT = 0, -1, -2, -3, -4, -5

local now, token

local function micros()
  if not now then
    local time = call('TIME')
    now = time[1] * 1000000 + time[2]
  end
  return now
end

-- The clock keeps tokens rising when data is lost, and the counter when the clock steps back.
local function next_token(above)
  if not token then
    local floor = micros()
    -- With a coarse clock and one proposal, RedLock's nodes mostly choose the same token.
    if redlock then floor = math.max(floor - floor % 65536, tonumber(proposal)) end
    -- The counter is out of reach while its slot is on the move.
    token = math.max(floor - 1, tonumber(counter ~= '' and redis.pcall('GET', counter)) or 0)
  end
  token = math.max(token, above) + 1
  return token
end

-- Runs a hash command, and gives nil if the key has another type.
local function on_hash(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not match(reply.err, '^WRONGTYPE') then error(reply) end
end

local function freed(key)
  if announce ~= '' then
    local tagged = string.find(key, '{', 1, true) and key or '{' .. key .. '}'
    redis.pcall(announce, 'redisson_lock__channel:' .. tagged, '0')
  end
end

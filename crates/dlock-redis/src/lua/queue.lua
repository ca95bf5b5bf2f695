-- A lock that has met a second claim. It is still one hash:
--
--   dlock1 -> HEAD TAIL WAITERS HOLDERS SOONEST LAST MODE SIZE NEWEST
--   @ID    -> EXPIRES TOKEN REVOKED ROUND RECORD    a claim; a waiter's token is 0
--   #N     -> ID                                    the places from HEAD to TAIL
--   unsorted                                        RedLock: only the first place is in order
--
-- No holder's lease ends before SOONEST. LAST, MODE and NEWEST are the token, mode and id of the
-- latest grant, and SIZE is the mode of the permits, if any. A waiter that leaves keeps its place
-- until that comes up or is swept, so that the usual request reads a fixed number of fields.
--
-- The key is never deleted and then written: a cluster refuses that while the slot is on the move.

local key, q, mine, ms

local function parse(id, value)
  local expires, own, revoked, round, record = match(value, '^(%d+) (%d+) (%d) (%d+) (.*)$')
  local mode, made = match(record, '^dlock1 (%S+) (%d+)')
  return {
    id = id, expires = tonumber(expires), token = tonumber(own), revoked = revoked,
    round = round, record = record, mode = mode, made = tonumber(made),
  }
end

local function get(id)
  if mine and mine.id == id then return mine end
  local value = call('HGET', key, '@' .. id)
  return value and parse(id, value)
end

local function put(claim)
  local state = format('%.0f %.0f %s %s ', claim.expires, claim.token, claim.revoked, claim.round)
  call('HSET', key, '@' .. claim.id, state .. claim.record)
end

local function remove(claim)
  call('HDEL', key, '@' .. claim.id)
  if claim.token > 0 then q.holders = q.holders - 1 else q.waiters = q.waiters - 1 end
  if claim == mine then mine = nil end
end

-- A token of 0 only asks the client to look.
local function notify(id, granted)
  redis.pcall('PUBLISH', 'dlock:' .. sub(id, 1, 16), format('%s %.0f', id, granted))
end

-- Reads everything: the holders, the waiters in order, and the fields.
local function scan()
  local flat, fields, holders, waiters = call('HGETALL', key), {}, {}, {}
  for index = 1, #flat, 2 do
    local field, value = flat[index], flat[index + 1]
    if sub(field, 1, 1) == '@' then
      value = parse(sub(field, 2), value)
      if value.token > 0 then holders[#holders + 1] = value end
    end
    fields[field] = value
  end
  for place = q.head, q.tail do
    local claim = fields['@' .. (fields['#' .. place] or '')]
    if claim and claim.token == 0 and not claim.placed then
      claim.placed, waiters[#waiters + 1] = true, claim
    end
  end
  return holders, waiters, fields
end

local function older(claim, other)
  return claim.made < other.made or claim.made == other.made and claim.id < other.id
end

-- Drops the claims whose leases have ended, and closes the gaps.
local function sweep()
  -- There is no such place. It makes this a script that has written, which goes on when memory is full.
  call('HDEL', key, '#0')
  local holders, waiters, fields = scan()
  if redlock then table.sort(waiters, older) end
  local function stays(claim)
    if claim.expires <= ms then return remove(claim) end
    if sub(claim.mode, 1, 1) == 'p' then q.size = claim.mode end
    return true
  end
  q.holders, q.waiters, q.soonest, q.size = #holders, #waiters, 2 ^ 52, '-'
  for _, claim in ipairs(holders) do
    if stays(claim) then q.soonest = math.min(q.soonest, claim.expires) end
  end
  local tail = q.head - 1
  for _, claim in ipairs(waiters) do
    if stays(claim) then
      tail = tail + 1
      if fields['#' .. tail] ~= claim.id then call('HSET', key, '#' .. tail, claim.id) end
    end
  end
  for place = tail + 1, q.tail do call('HDEL', key, '#' .. place) end
  q.tail = tail
end

local function advance()
  call('HDEL', key, '#' .. q.head)
  q.head = q.head + 1
  if redlock and call('HDEL', key, 'unsorted') == 1 then sweep() end
end

local function waiter_at(place)
  local id = call('HGET', key, '#' .. place)
  local claim = id and get(id)
  return claim and claim.token == 0 and claim, id
end

local function first_waiter()
  while q.head <= q.tail do
    local claim = waiter_at(q.head)
    if claim and claim.expires > ms then return claim end
    if claim then remove(claim) end
    advance()
  end
end

local function admits(mode)
  if paused or q.holders == 0 then return not paused end
  return mode == q.mode and (mode == 's' or mode ~= 'x' and q.holders < tonumber(sub(mode, 2)))
end

-- The lease stays as it is: the holder counts from its own last request.
local function grant(claim)
  claim.token = next_token(q.last)
  put(claim)
  q.soonest = q.holders > 0 and math.min(q.soonest, claim.expires) or claim.expires
  q.holders, q.last, q.mode, q.newest = q.holders + 1, claim.token, claim.mode, claim.id
end

-- Grants every claim whose turn has come, and tells all but `answered`.
local function settle(answered)
  while q.waiters > 0 and admits(q.mode) do
    local claim = first_waiter()
    if not (claim and admits(claim.mode)) then return end
    grant(claim)
    q.waiters = q.waiters - 1
    advance()
    if claim.id ~= answered then notify(claim.id, claim.token) end
  end
end

-- RedLock's nodes see claims arrive in different orders, so they all sort them by age instead. A
-- claim that belongs far ahead is compared only with the first, and the rest are sorted when that one
-- goes. Otherwise a burst of arrivals would hold the server up for the square of their number.
local function enqueue(claim)
  claim.token = 0
  put(claim)
  local place = q.tail + 1
  while redlock and place > q.head do
    local far = q.tail - place >= 16
    local ahead = far and q.head or place - 1
    local before, id = waiter_at(ahead)
    if far then call('HSET', key, 'unsorted', '') end
    if before and older(before, claim) or far and not before then break end
    call('HSET', key, '#' .. place, id)
    place = ahead
  end
  call('HSET', key, '#' .. place, claim.id)
  q.tail, q.waiters = q.tail + 1, q.waiters + 1
end

-- RedLock: the first waiter asks younger holders to look, since they may lack a majority too.
local function contest()
  if first_waiter() ~= mine then return WAITING end
  local only, reply = q.holders == 1 and get(q.newest), 'RIVAL ' .. q.newest
  for _, holder in ipairs(only and only.token > 0 and { only } or scan()) do
    if older(holder, mine) then reply = WAITING else notify(holder.id, 0) end
  end
  return reply
end

-- RedLock: a claim that enters in a new round has no majority, and makes way for an older one. So
-- the oldest gets every node. A late copy of an earlier round must not do that to a holder.
local function make_way()
  if tonumber(proposal) <= tonumber(mine.round) then return end
  mine.round = proposal
  local waiter = mine.token > 0 and first_waiter()
  if waiter and older(waiter, mine) then
    q.holders = q.holders - 1
    enqueue(mine)
  end
end

local function renew(op, settled)
  if mine.revoked == '1' then return REVOKED end
  mine.expires = ms + ttl
  -- First, because a script that has written may go on when memory is full.
  call('PEXPIREAT', key, format('%.0f', mine.expires), 'GT')
  if op ~= 'r' then make_way() end
  settle(op ~= 'r' and mine.id)
  if settled and mine.token > 0 and mine.token ~= settled then
    next_token(settled)
    mine.token = settled
  end
  -- This node now counts for a holder, so an entry that is still on its way must not undo that.
  if settled and tonumber(proposal) > tonumber(mine.round) then mine.round = proposal end
  put(mine)
  return mine.token
end

local function enter(op, id, record)
  settle()
  if paused then return PAUSED end
  local claim = parse(id, format('%.0f 0 0 %s ', ms + ttl, proposal) .. record)
  if sub(claim.mode, 1, 1) == 'p' and claim.mode ~= q.size then
    if q.size ~= '-' then sweep() end
    if q.size ~= '-' and q.size ~= claim.mode then
      return 'PERMITS ' .. sub(claim.mode, 2) .. ' ' .. sub(q.size, 2)
    end
    q.size = claim.mode
  end
  local free = q.waiters == 0 and admits(claim.mode)
  if not free and op == 't' then return BUSY end
  mine = claim
  if free then grant(claim) else enqueue(claim) end
  call('PEXPIREAT', key, format('%.0f', claim.expires), 'GT')
  if redlock then settle(id) end
  return claim.token
end

local function describe(entries, claims)
  for _, claim in ipairs(claims) do
    if claim.expires > ms then
      entries[#entries + 1] = { claim.id, claim.token, tonumber(claim.revoked), claim.record }
    end
  end
  return entries
end

-- Another kind of client holds the lock. Only force touches its key.
local function stranger(op, id, field)
  if op == 'e' or op == 't' then return BUSY end
  if op == 'r' or op == 'w' then return ABSENT end
  local kind = call('TYPE', key).ok
  local name = field or kind == 'string' and call('GETRANGE', key, 0, 63) or kind
  name = string.gsub(sub(name, 1, 64), '[^%w:._-]', '?')
  if op == 'i' then return { { name, 0, 0, '' } } end
  if op == 'f' and id == name then
    call('DEL', key)
    freed(key)
  end
  return ABSENT
end

local function header()
  return format('%d %d %d %d %.0f %.0f %s %s %s',
    q.head, q.tail, q.waiters, q.holders, q.soonest, q.last, q.mode, q.size, q.newest)
end

-- Reads the header, or makes one for a lone claim. Failing that, gives nil and the reply.
local function open(op, id)
  local stored = on_hash('HGET', key, 'dlock1')
  local head, tail, waiters, holders, soonest, last, mode, size, newest =
    match(stored or '', '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+) (%S+) (%x+)$')
  if head then
    q = {
      head = tonumber(head), tail = tonumber(tail), waiters = tonumber(waiters),
      holders = tonumber(holders), soonest = tonumber(soonest), last = tonumber(last),
      mode = mode, size = size, newest = newest,
    }
    return stored
  end
  if op == 'r' or op == 'w' then return nil, ABSENT end
  local field, value = unpack(on_hash('HRANDFIELD', key, '1', 'WITHVALUES') or { false })
  if field == nil then return nil, op == 'i' and {} or ABSENT end
  local own, rest = match(value or '', '^(%d+) (%d+ dlock1 %S+ %d+ .*)$')
  if not own then return nil, stranger(op, id, field) end

  local expires = call('PEXPIRETIME', key)
  local lone = parse(field, format('%.0f %s 0 ', expires < 0 and ms + ttl or expires, own) .. rest)
  if op == 'i' then return nil, describe({}, { lone }) end
  q = {
    head = 1, tail = 0, waiters = 0, holders = 1, soonest = lone.expires, last = lone.token,
    mode = lone.mode, size = sub(lone.mode, 1, 1) == 'p' and lone.mode or '-', newest = field,
  }
  stored = header()
  call('HSET', key, 'dlock1', stored)
  put(lone)
  call('HDEL', key, field)
  return stored
end

return function(lock, op, id, payload)
  key, mine, ms = lock, nil, math.floor(micros() / 1000)
  local stored, reply = open(op, id)
  if not stored then return reply end
  if op == 'i' then
    local holders, waiters = scan()
    table.sort(holders, function(a, b) return a.token < b.token end)
    return describe(describe({}, holders), waiters)
  end

  if q.holders > 0 and q.soonest <= ms or q.tail - q.head > 2 * q.waiters + 16 then sweep() end
  mine = get(id)
  if mine and mine.expires <= ms then remove(mine) end
  local entering = op == 'e' or op == 't'
  if mine and (entering or op == 'r') then
    reply = renew(op, op == 'r' and tonumber(payload))
  elseif entering then
    reply = enter(op, id, payload)
  else
    reply = mine and WITHDRAWN or ABSENT
    if mine and op == 'a' then
      mine.revoked = '1'
      put(mine)
    elseif mine then
      remove(mine)
    end
    settle()
  end
  if redlock and entering and reply == WAITING then reply = contest() end

  if q.holders + q.waiters == 0 then
    call('DEL', key)
    freed(key)
  else
    local changed = header()
    if changed ~= stored then call('HSET', key, 'dlock1', changed) end
  end
  return reply
end

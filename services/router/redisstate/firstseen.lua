-- Gives each key of one day to the first record that claims it, and deletes the days that have expired.
--
-- KEYS: the route's clock (a hash), its days (a sorted set, by expiry), and this day's keys (a hash).
-- ARGV: the format version, the prefix of each day's Redis key, the date, the day's end
--       and the time to keep it (ms); then for each claim: the key, and a holder.
-- A holder names a record: 8 characters for the partition, then the offset.
-- Returns nil for a forgotten day. Otherwise, for each claim: 1 if the claiming record holds
-- the key, or else the key's holder.
--
-- No key has a time to live, so Redis evicts none, and an outage does not make a day expire.

local MAX_GAP_MS = 600000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local stored = redis.call('HMGET', KEYS[1], 'v', 'clock', 'at', 'forgotten')
if stored[1] and stored[1] ~= ARGV[1] then
  return redis.error_reply(KEYS[1] .. ' is not in format version ' .. ARGV[1])
end
-- The clock counts the time in which the route was running. A longer gap counts as MAX_GAP_MS.
local clock = (stored[2] or 0) + math.max(0, math.min(now - (stored[3] or now), MAX_GAP_MS))
redis.call('HSET', KEYS[1], 'v', ARGV[1], 'clock', string.format('%.0f', clock), 'at', string.format('%.0f', now))

-- A day is never created if its date is at or before the latest forgotten date.
local forgotten = stored[4] or ''
for _, date in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, string.format('%.0f', clock))) do
  if date > forgotten then
    forgotten = date
    redis.call('HSET', KEYS[1], 'forgotten', date)
  end
  redis.call('ZREM', KEYS[2], date)
  redis.call('UNLINK', ARGV[2] .. date)
end
if not redis.call('ZSCORE', KEYS[2], ARGV[3]) then
  if ARGV[3] <= forgotten then
    return false
  end
  redis.call('ZADD', KEYS[2], string.format('%.0f', clock + math.max(ARGV[4] - now, 0) + ARGV[5]), ARGV[3])
end

-- An earlier record of the same partition takes a key from its holder. That happens only when
-- records are reread: Redis lost the earlier record's claim, and the later record claimed the key.
local function precedes(a, b)
  return string.sub(a, 1, 8) == string.sub(b, 1, 8) and tonumber(string.sub(a, 9)) < tonumber(string.sub(b, 9))
end

local results, count = {}, 0
-- Lua's unpack returns only a few thousand values, so the claims are handled 1000 at a time.
for first = 6, #ARGV, 2000 do
  local keys, claims = {}, {}
  for at = first, math.min(first + 1999, #ARGV), 2 do
    keys[#keys + 1] = ARGV[at]
  end
  for i, holder in ipairs(redis.call('HMGET', KEYS[3], unpack(keys))) do
    local claimant = ARGV[first + 2 * i - 1]
    count = count + 1
    if holder == claimant then
      results[count] = 1
    elseif holder and not precedes(claimant, holder) then
      results[count] = holder
    else
      results[count] = 1
      claims[#claims + 1] = keys[i]
      claims[#claims + 1] = claimant
    end
  end
  if #claims > 0 then
    redis.call('HSET', KEYS[3], unpack(claims))
  end
end
return results

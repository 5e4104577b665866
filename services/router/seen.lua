-- Gives each key of one day to the first record that asks for it, and forgets days that are due.
--
-- KEYS: the route's clock (a hash), its days (a sorted set), and this day's keys (a hash).
-- ARGV: the format version, the start of the name of any day's hash, the date, the day's end
--       and the time to keep it (ms); then for each key: the key, and a holder.
-- A holder is 8 characters for the partition, and the offset.
-- Returns nil for a forgotten day, else for each key its holder, or 1 if that is the one given.
--
-- Nothing has a time to live, so Redis never evicts it, and an outage doesn't use it up.

local LONGEST_GAP = 600000

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local stored = redis.call('HMGET', KEYS[1], 'v', 'clock', 'at', 'forgotten')
if stored[1] and stored[1] ~= ARGV[1] then
  return redis.error_reply(KEYS[1] .. ' is not in format version ' .. ARGV[1])
end
-- The clock counts the time in which the route was running.
local clock = (stored[2] or 0) + math.max(0, math.min(now - (stored[3] or now), LONGEST_GAP))
redis.call('HSET', KEYS[1], 'v', ARGV[1], 'clock', string.format('%.0f', clock), 'at', string.format('%.0f', now))

-- No day starts again at or before the latest one forgotten.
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

-- A holder yields to an earlier record of its partition. That happens only in a
-- replay, where the later one claimed while Redis had lost the earlier's claim.
local function precedes(a, b)
  return string.sub(a, 1, 8) == string.sub(b, 1, 8) and tonumber(string.sub(a, 9)) < tonumber(string.sub(b, 9))
end

local holders, count = {}, 0
-- unpack can spread only a few thousand values.
for first = 6, #ARGV, 2000 do
  local keys, claims = {}, {}
  for at = first, math.min(first + 1999, #ARGV), 2 do
    keys[#keys + 1] = ARGV[at]
  end
  for i, held in ipairs(redis.call('HMGET', KEYS[3], unpack(keys))) do
    local given = ARGV[first + 2 * i - 1]
    count = count + 1
    if held == given then
      holders[count] = 1
    elseif held and not precedes(given, held) then
      holders[count] = held
    else
      holders[count] = 1
      claims[#claims + 1] = keys[i]
      claims[#claims + 1] = given
    end
  end
  if #claims > 0 then
    redis.call('HSET', KEYS[3], unpack(claims))
  end
end
return holders

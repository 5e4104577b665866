-- Stores the stamps of a chunk's keys, and hands out document versions.
--
-- KEYS: the hash that describes the stamps, then the stamps' generations 0 and 1.
-- ARGV: the format version, the newest time among the stamps, how many microseconds of versions are wanted,
--       the lowest microsecond that will do, the start of the name of a partition's "overtaken" key,
--       the tags of the stream's own partitions; then for each key: the key, the expected stamp, the new stamp.
-- A stamp is a time of 13 digits, a tag of 8 characters, and perhaps more.
-- An expected stamp has '=' before it. An empty one matches no stamp, and any stamp with the new stamp's tag.
-- Returns the time of the newest stamp, the first microsecond of the versions,
-- and each key that was left alone, followed by the stamp that it has.

local about = redis.call('HMGET', KEYS[1], 'v', 'current', 'newest-0', 'newest-1', 'next-version')
if about[1] and about[1] ~= ARGV[1] then
  return redis.error_reply(KEYS[1] .. ' is not in format version ' .. ARGV[1])
end
local current = tonumber(about[2] or 0)
local newest = {[0] = tonumber(about[3] or 0), tonumber(about[4] or 0)}

local surprises, touched = {}, {}
-- unpack can spread only a few thousand values.
for first = 7, #ARGV, 3000 do
  local keys, updates, count = {}, {}, 0
  for at = first, math.min(first + 2999, #ARGV), 3 do
    keys[(at - first) / 3 + 1] = ARGV[at]
  end
  local recent = redis.call('HMGET', KEYS[2 + current], unpack(keys))
  local older = newest[1 - current] > 0 and redis.call('HMGET', KEYS[3 - current], unpack(keys)) or {}
  for i = 1, #keys do
    local stored, expected, stamp = recent[i] or older[i], ARGV[first + 3 * i - 2], ARGV[first + 3 * i - 1]
    local tag = stored and string.sub(stored, 14, 21)
    local own = not stored or tag == string.sub(stamp, 14, 21)
    if expected == '' and own or expected == '=' .. (stored or '') then
      if stored and own and stored > stamp then
        -- A partition's stamp never goes back in time.
        stamp = string.sub(stored, 1, 13) .. string.sub(stamp, 14)
      elseif not own and not touched[tag] then
        -- Another stream may be between its claim and its write. That stream watches this key, and claims again.
        touched[tag] = true
        if not string.find(ARGV[6], tag, 1, true) then
          redis.call('SET', ARGV[5] .. tag, '')
          redis.call('DEL', ARGV[5] .. tag)
        end
      end
      updates[count + 1], updates[count + 2], count = keys[i], stamp, count + 2
    else
      surprises[#surprises + 1] = keys[i]
      surprises[#surprises + 1] = stored or ''
    end
  end
  if count > 0 then
    redis.call('HSET', KEYS[2 + current], unpack(updates))
  end
end

-- A stamp may have come from the older generation, with its time.
local latest = math.max(tonumber(ARGV[2]), newest[0], newest[1])
if #ARGV > 6 and latest > newest[current] then
  redis.call('HSET', KEYS[1], 'newest-' .. current, string.format('%.0f', latest))
end

local version = 0
if ARGV[3] ~= '0' then
  local time = redis.call('TIME')
  version = math.max(time[1] * 1000000 + time[2], tonumber(ARGV[4]), tonumber(about[5] or 0))
  redis.call('HSET', KEYS[1], 'next-version', string.format('%.0f', version + ARGV[3]))
end
return {latest, version, surprises}

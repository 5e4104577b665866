-- Stores the stamps of a chunk's keys, and allocates document versions.
--
-- KEYS[1]     the state hash, which describes the stamps
-- KEYS[2..3]  the hashes of buckets 0 and 1
-- ARGV[1]     the format version
-- ARGV[2]     the newest time among the new stamps
-- ARGV[3]     how many microseconds of versions to allocate, or 0
-- ARGV[4]     the lowest microsecond that is acceptable for the versions
-- ARGV[5]     the prefix of each partition's StampReplacedKey
-- ARGV[6]     the tags of the stream's own partitions
-- ARGV[7..]   three values for each key: the key, the expected stamp and the new stamp
--
-- A stamp is a time of 13 digits, a partition's tag of 8 characters, and perhaps a list of columns.
-- If the expected stamp starts with '=', the key must have exactly the stamp that follows.
-- If the expected stamp is empty, the key must have no stamp, or a stamp with the new stamp's tag.
-- A key that fails this check is a conflict, and keeps its stamp.
--
-- Returns the time of the newest stamp, the first microsecond of the versions,
-- and a list in which each conflicting key is followed by its stored stamp.

local state = redis.call('HMGET', KEYS[1], 'v', 'current', 'newest-0', 'newest-1', 'next-version')
if state[1] and state[1] ~= ARGV[1] then
  return redis.error_reply(KEYS[1] .. ' is not in format version ' .. ARGV[1])
end
local current = tonumber(state[2] or 0)
local newest = {[0] = tonumber(state[3] or 0), tonumber(state[4] or 0)}

local conflicts, notified = {}, {}
-- The keys are handled 1,000 at a time, because unpack can return only a few thousand values.
for first = 7, #ARGV, 3000 do
  local keys, updates, count = {}, {}, 0
  for arg = first, math.min(first + 2999, #ARGV), 3 do
    keys[(arg - first) / 3 + 1] = ARGV[arg]
  end
  local inCurrent = redis.call('HMGET', KEYS[2 + current], unpack(keys))
  local inOlder = newest[1 - current] > 0 and redis.call('HMGET', KEYS[3 - current], unpack(keys)) or {}
  for i = 1, #keys do
    local stored, expected, stamp = inCurrent[i] or inOlder[i], ARGV[first + 3 * i - 2], ARGV[first + 3 * i - 1]
    local tag = stored and string.sub(stored, 14, 21)
    local own = not stored or tag == string.sub(stamp, 14, 21)
    if expected == '' and own or expected == '=' .. (stored or '') then
      if stored and own and stored > stamp then
        -- A partition's stamp never goes back in time.
        stamp = string.sub(stored, 1, 13) .. string.sub(stamp, 14)
      elseif not own and not notified[tag] then
        -- The stream that stored the old stamp may not have written its change yet. That stream watches
        -- the key below, so its transaction fails, and the stream updates its stamps again.
        notified[tag] = true
        if not string.find(ARGV[6], tag, 1, true) then
          redis.call('SET', ARGV[5] .. tag, '')
          redis.call('DEL', ARGV[5] .. tag)
        end
      end
      updates[count + 1], updates[count + 2], count = keys[i], stamp, count + 2
    else
      conflicts[#conflicts + 1] = keys[i]
      conflicts[#conflicts + 1] = stored or ''
    end
  end
  if count > 0 then
    redis.call('HSET', KEYS[2 + current], unpack(updates))
  end
end

-- A new stamp may have kept the time of a stamp in the older bucket.
-- So the current bucket's newest time must cover both buckets.
local latest = math.max(tonumber(ARGV[2]), newest[0], newest[1])
if #ARGV > 6 and latest > newest[current] then
  redis.call('HSET', KEYS[1], 'newest-' .. current, string.format('%.0f', latest))
end

local version = 0
if ARGV[3] ~= '0' then
  local time = redis.call('TIME')
  version = math.max(time[1] * 1000000 + time[2], tonumber(ARGV[4]), tonumber(state[5] or 0))
  redis.call('HSET', KEYS[1], 'next-version', string.format('%.0f', version + ARGV[3]))
end
return {latest, version, conflicts}

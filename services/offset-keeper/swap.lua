-- A compare-and-swap of several partitions. It replaces each partition's entry and its field in
-- the offsets hash, but only if all of them still have the values that the keeper read.
--
-- KEYS[1]  the set of all groups
-- KEYS[2]  the set of the group's topics
-- KEYS[3]  the history stream
-- KEYS[4]  the key that remembers the request id
-- Then two keys for each partition: the hash of entries, and the offsets hash.
--
-- ARGV[1]  the group
-- ARGV[2]  the approximate length to which the history is trimmed
-- ARGV[3]  the format version
-- ARGV[4]  the event to add to the history, or '' for none
-- ARGV[5]  the seconds for which to remember the request id, or 0 if there is no id
-- Then six values for each partition: the topic, the partition number, the old entry, the old
-- offset, the new entry and the new offset. An old value has the prefix '=', or is '' if the
-- field did not exist.
--
-- Returns 1 after the swap. Changes nothing and returns 0 if a partition has another value, or 2
-- if the request id was used before.

local function currentValue(key, field)
  local value = redis.call('HGET', key, field)
  return value and '=' .. value or ''
end

local hasRequestID = ARGV[5] ~= '0'
if hasRequestID and redis.call('GET', KEYS[4]) then
  return 2
end

local partitionCount = (#KEYS - 4) / 2
for i = 0, partitionCount - 1 do
  local keyIndex, argIndex = 5 + 2 * i, 6 + 6 * i
  if currentValue(KEYS[keyIndex], ARGV[argIndex + 1]) ~= ARGV[argIndex + 2]
    or currentValue(KEYS[keyIndex + 1], ARGV[argIndex + 1]) ~= ARGV[argIndex + 3] then
    return 0
  end
end

redis.call('SADD', KEYS[1], ARGV[1])
for i = 0, partitionCount - 1 do
  local keyIndex, argIndex = 5 + 2 * i, 6 + 6 * i
  redis.call('SADD', KEYS[2], ARGV[argIndex])
  redis.call('HSET', KEYS[keyIndex], ARGV[argIndex + 1], ARGV[argIndex + 4])
  redis.call('HSET', KEYS[keyIndex + 1], ARGV[argIndex + 1], ARGV[argIndex + 5])
end
if hasRequestID then
  redis.call('SET', KEYS[4], ARGV[3], 'EX', ARGV[5])
end
if ARGV[4] ~= '' then
  redis.call('XADD', KEYS[3], 'MAXLEN', '~', ARGV[2], '*', 'version', ARGV[3], 'event', ARGV[4])
end
return 1

-- Replaces partitions' entries and their fields in the offsets hash, if all are still as they were read.
--
-- KEYS: the set of groups, the group's set of topics, its history, the request's id;
--       then for each partition the hash of entries and the offsets hash.
-- ARGV: group, history length, format version, event (or ''), seconds to remember the id (or 0);
--       then for each partition: topic, field, old entry, old offset, new entry, new offset.
--       An old value has '=' before it, or is '' if there was none.
-- Returns 1, or changes nothing and returns 0 if a partition differs, 2 if the id is known.

local function current(key, field)
  local value = redis.call('HGET', key, field)
  return value and '=' .. value or ''
end

local remember = ARGV[5] ~= '0'
if remember and redis.call('GET', KEYS[4]) then
  return 2
end

local count = (#KEYS - 4) / 2
for i = 0, count - 1 do
  local k, a = 5 + 2 * i, 6 + 6 * i
  if current(KEYS[k], ARGV[a + 1]) ~= ARGV[a + 2] or current(KEYS[k + 1], ARGV[a + 1]) ~= ARGV[a + 3] then
    return 0
  end
end

redis.call('SADD', KEYS[1], ARGV[1])
for i = 0, count - 1 do
  local k, a = 5 + 2 * i, 6 + 6 * i
  redis.call('SADD', KEYS[2], ARGV[a])
  redis.call('HSET', KEYS[k], ARGV[a + 1], ARGV[a + 4])
  redis.call('HSET', KEYS[k + 1], ARGV[a + 1], ARGV[a + 5])
end
if remember then
  redis.call('SET', KEYS[4], ARGV[3], 'EX', ARGV[5])
end
if ARGV[4] ~= '' then
  redis.call('XADD', KEYS[3], 'MAXLEN', '~', ARGV[2], '*', 'version', ARGV[3], 'event', ARGV[4])
end
return 1

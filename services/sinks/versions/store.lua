-- A compare-and-swap of the version ranges of some partitions. It replaces the ranges of all
-- the partitions, or of none if any partition's ranges are not as the stream left them.
--
-- KEYS: for each partition, the hash of the partition's topic.
-- ARGV: three values for each partition: the field, the old text ('' for none) and the new text.
-- Returns 0 on success. Otherwise returns the index in KEYS, from 1, of the first partition that differs.

for i, key in ipairs(KEYS) do
  if (redis.call('HGET', key, ARGV[3 * i - 2]) or '') ~= ARGV[3 * i - 1] then
    return i
  end
end
for i, key in ipairs(KEYS) do
  redis.call('HSET', key, ARGV[3 * i - 2], ARGV[3 * i])
end
return 0

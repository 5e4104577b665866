-- Replaces the grants of some partitions, if all are as the stream left them.
--
-- KEYS: for each partition, its hash.
-- ARGV: for each partition: field, old text ('' for none), new text.
-- Returns 0, or the number of the first partition that differs, having changed nothing.

for i, key in ipairs(KEYS) do
  if (redis.call('HGET', key, ARGV[3 * i - 2]) or '') ~= ARGV[3 * i - 1] then
    return i
  end
end
for i, key in ipairs(KEYS) do
  redis.call('HSET', key, ARGV[3 * i - 2], ARGV[3 * i])
end
return 0

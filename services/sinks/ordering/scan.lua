-- Removes the stamps that the watermark has passed, from one page of one bucket.
-- Changes nothing unless the calling stream is the pruner.
--
-- KEYS: the state hash, and the bucket's hash.
-- ARGV: the stream's id, the stream's committed watermark, and the cursor of HSCAN.
-- Returns the next cursor, and how many stamps were removed.

if redis.call('HGET', KEYS[1], 'pruner') ~= ARGV[1] then
  return {'0', 0}
end
local page = redis.call('HSCAN', KEYS[2], ARGV[3], 'COUNT', 1000)
local entries, watermark, expired = page[2], tonumber(ARGV[2]), {}
for i = 1, #entries, 2 do
  -- A stamp starts with its time, in 13 digits.
  if (tonumber(string.sub(entries[i + 1], 1, 13)) or 0) < watermark then
    expired[#expired + 1] = entries[i]
  end
end
-- unpack can return only a few thousand values.
for first = 1, #expired, 2000 do
  redis.call('HDEL', KEYS[2], unpack(expired, first, math.min(first + 1999, #expired)))
end
return {page[1], #expired}

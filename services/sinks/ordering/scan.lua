-- Removes the stamps that the watermark has passed, from one page of one generation.
--
-- KEYS: the hash that describes the stamps, and the generation.
-- ARGV: the stream's name, its watermark, and the cursor of HSCAN.
-- Returns the next cursor, and how many stamps were removed.

if redis.call('HGET', KEYS[1], 'pruner') ~= ARGV[1] then
  return {'0', 0}
end
local page = redis.call('HSCAN', KEYS[2], ARGV[3], 'COUNT', 1000)
local entries, watermark, passed = page[2], tonumber(ARGV[2]), {}
for i = 1, #entries, 2 do
  -- A stamp starts with its time, in 13 digits.
  if (tonumber(string.sub(entries[i + 1], 1, 13)) or 0) < watermark then
    passed[#passed + 1] = entries[i]
  end
end
-- unpack can spread only a few thousand values.
for first = 1, #passed, 2000 do
  redis.call('HDEL', KEYS[2], unpack(passed, first, math.min(first + 1999, #passed)))
end
return {page[1], #passed}

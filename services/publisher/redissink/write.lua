-- Applies a chunk of writes and moves its marks, if every mark is where the chunk starts.
--
-- KEYS: for each mark, its hash.
-- ARGV: the counts of rows to set, to set with a time to live, and to remove;
--       for each mark: field, old text ('' for none), new text;
--       key and value; key, value and milliseconds; key.
-- Returns 0, or the number of the first mark that is elsewhere, having changed nothing.

for i = 1, #KEYS do
  if (redis.call('HGET', KEYS[i], ARGV[3 * i + 1]) or '') ~= ARGV[3 * i + 2] then
    return i
  end
end

local at = 4 + 3 * #KEYS

-- unpack can spread only a few thousand values.
local function spread(command, count)
  local last = at + count - 1
  for first = at, last, 2000 do
    redis.call(command, unpack(ARGV, first, math.min(first + 1999, last)))
  end
  at = last + 1
end

spread('MSET', 2 * ARGV[1])
for _ = 1, tonumber(ARGV[2]) do
  redis.call('SET', ARGV[at], ARGV[at + 1], 'PX', ARGV[at + 2])
  at = at + 3
end
spread('DEL', tonumber(ARGV[3]))

-- Last, so that a command which fails above leaves the chunk to be written again.
for i = 1, #KEYS do
  redis.call('HSET', KEYS[i], ARGV[3 * i + 1], ARGV[3 * i + 3])
end
return 0

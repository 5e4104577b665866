-- Removes each generation of stamps that the watermark has passed, and starts a new one when the older is gone.
--
-- KEYS: the hash that describes the stamps, then the stamps' generations 0 and 1.
-- ARGV: the stream's name, and its watermark.
-- Returns how many stamps are left.

local about = redis.call('HMGET', KEYS[1], 'pruner', 'current', 'newest-0', 'newest-1')
local current = tonumber(about[2] or 0)
local left = {}
for generation = 0, 1 do
  local newest = tonumber(about[3 + generation] or 0)
  if newest > 0 and about[1] == ARGV[1] and newest < tonumber(ARGV[2]) then
    redis.call('UNLINK', KEYS[2 + generation])
    redis.call('HSET', KEYS[1], 'newest-' .. generation, 0)
  elseif newest > 0 then
    left[#left + 1] = generation
  end
end
if about[1] == ARGV[1] and #left == 1 and left[1] == current then
  redis.call('HSET', KEYS[1], 'current', 1 - current)
end
return redis.call('HLEN', KEYS[2]) + redis.call('HLEN', KEYS[3])

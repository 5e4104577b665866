-- Removes each bucket of stamps whose newest stamp the watermark has passed. If only the
-- current bucket then has stamps, the other bucket becomes the current bucket.
-- Changes nothing unless the calling stream is the pruner.
--
-- KEYS: the state hash, then the hashes of buckets 0 and 1.
-- ARGV: the stream's id, and the stream's committed watermark.
-- Returns how many stamps are left.

local state = redis.call('HMGET', KEYS[1], 'pruner', 'current', 'newest-0', 'newest-1')
local current = tonumber(state[2] or 0)
local remaining = {}
for bucket = 0, 1 do
  local newest = tonumber(state[3 + bucket] or 0)
  if newest > 0 and state[1] == ARGV[1] and newest < tonumber(ARGV[2]) then
    redis.call('UNLINK', KEYS[2 + bucket])
    redis.call('HSET', KEYS[1], 'newest-' .. bucket, 0)
  elseif newest > 0 then
    remaining[#remaining + 1] = bucket
  end
end
if state[1] == ARGV[1] and #remaining == 1 and remaining[1] == current then
  redis.call('HSET', KEYS[1], 'current', 1 - current)
end
return redis.call('HLEN', KEYS[2]) + redis.call('HLEN', KEYS[3])

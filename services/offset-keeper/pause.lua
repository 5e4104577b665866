-- Begins or ends a group's pause, and notes that in its history, unless it is so already.
--
-- KEYS: the pause, the history.
-- ARGV: the pause (or '' to end it), history length, format version, event.
-- Returns the pause that was there before, or ''.

local before = redis.call('GET', KEYS[1])
if ARGV[1] ~= '' and not before then
  redis.call('SET', KEYS[1], ARGV[1])
elseif ARGV[1] == '' and before then
  redis.call('DEL', KEYS[1])
else
  return before or ''
end
redis.call('XADD', KEYS[2], 'MAXLEN', '~', ARGV[2], '*', 'version', ARGV[3], 'event', ARGV[4])
return before or ''

-- Begins or ends a group's pause, and records the change in the group's history.
-- Changes nothing if the group is already in the requested state.
--
-- KEYS[1]  the pause
-- KEYS[2]  the history stream
-- ARGV[1]  the pause to store, or '' to end the pause
-- ARGV[2]  the approximate length to which the history is trimmed
-- ARGV[3]  the format version
-- ARGV[4]  the event to add to the history
--
-- Returns the pause that was stored before, or '' if there was none.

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

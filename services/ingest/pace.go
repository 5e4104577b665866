package ingest

import "time"

const (
	// promptPace bounds what gathering adds to latency while acks come on time, and longestPace when they don't.
	promptPace, longestPace = 5 * time.Millisecond, time.Second
	// batchesPerDelay is how many batches all lanes together send in the time by which acks are late.
	// It is about what the publisher's queues hold, and so what one slow commit can cover.
	batchesPerDelay = 8
)

// paceOf returns how long a lane gathers a trickle before it fetches again.
//
// The queues downstream count batches, and nothing there merges them. At a fixed pace, a slow commit
// or store would take fewer batches a second than come, however few records they hold.
func paceOf(commitInterval, ackDelay time.Duration, lanes int) time.Duration {
	prompt, late := min(commitInterval/4, promptPace), ackDelay-commitInterval
	return min(max(prompt, late*time.Duration(lanes)/batchesPerDelay), longestPace)
}

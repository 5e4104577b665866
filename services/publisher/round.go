package publisher

import (
	"time"

	"github.com/shunt-cdc/shunt/services/internal/logs"
)

// Under a backlog a round grows to one of these, since a commit costs the same whatever it covers.
const (
	maxRoundBytes = 64 << 20
	maxRoundAge   = 400 * time.Millisecond
)

// round decides when a transaction ends.
type round struct {
	// interval is the least time between two commits, unless a round is full.
	interval time.Duration
	// maxBytes makes a round full.
	maxBytes int
	// lastEnd is when the previous round began to commit, and start when this one got its first batch.
	lastEnd, start time.Time
	sequence       uint64
	bytes          int
	// throttling keeps the log of a long throttle short.
	throttling logs.RepeatedError
}

func (r *round) empty() bool { return r.start.IsZero() }

// add counts a batch. It returns how long to wait for another, and whether the round must end now.
func (r *round) add(sequence uint64, bytes int, backlog bool, now time.Time) (wait time.Duration, full bool) {
	if r.empty() {
		r.start = now
	}
	r.sequence, r.bytes = sequence, r.bytes+bytes
	full = r.bytes >= r.maxBytes || now.Sub(r.start) >= max(maxRoundAge, r.interval)
	if backlog {
		return max(maxRoundAge, r.interval) - now.Sub(r.start), full
	}
	// After a quiet time this is not above zero, so a lone record is committed at once.
	return r.interval - now.Sub(r.lastEnd), full
}

// end starts the next round, and returns the sequence to ack.
func (r *round) end(now time.Time) uint64 {
	r.lastEnd, r.start, r.bytes = now, time.Time{}, 0
	return r.sequence
}

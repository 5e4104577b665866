package publisher

import (
	"time"

	"github.com/shunt-cdc/shunt/services/internal/logs"
)

// Under a backlog, a round grows until it reaches one of these limits, because a commit costs the same for a small round as for a large round.
const (
	maxRoundBytes = 64 << 20
	maxRoundAge   = 400 * time.Millisecond
)

// round is the batches of one Kafka transaction, and decides when the transaction ends. A stream reuses one round.
type round struct {
	// interval is the least time between two commits, unless a round is full.
	interval time.Duration
	// maxBytes is the size at which a round is full.
	maxBytes int
	// lastEnd is when the previous round began to commit, and start when the current round got its first batch.
	lastEnd, start time.Time
	// sequence is the sequence number of the last batch.
	sequence uint64
	bytes    int
	// throttleLog keeps a long throttle from filling the log.
	throttleLog logs.RepeatedError
}

func (r *round) empty() bool { return r.start.IsZero() }

// add counts a batch. It returns how long to wait for another batch, and whether the round must end now.
func (r *round) add(sequence uint64, bytes int, backlog bool, now time.Time) (wait time.Duration, full bool) {
	if r.empty() {
		r.start = now
	}
	r.sequence, r.bytes = sequence, r.bytes+bytes
	full = r.bytes >= r.maxBytes || now.Sub(r.start) >= max(maxRoundAge, r.interval)
	if backlog {
		return max(maxRoundAge, r.interval) - now.Sub(r.start), full
	}
	// After a quiet period the wait is zero or negative, so a single record is committed at once.
	return r.interval - now.Sub(r.lastEnd), full
}

// end starts the next round, and returns the sequence number to ack.
func (r *round) end(now time.Time) uint64 {
	r.lastEnd, r.start, r.bytes = now, time.Time{}, 0
	return r.sequence
}

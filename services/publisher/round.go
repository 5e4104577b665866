package publisher

import (
	"time"
)

// Under a backlog, a round grows until it reaches one of these limits, because a commit costs the same for a small round as for a large round.
const (
	maxRoundBytes = 64 << 20
	maxRoundAge   = 400 * time.Millisecond
	// A round may grow older than maxRoundAge if commits are slow, as with many partitions: up to this many times the duration of the last commit.
	agePerCommitTime = 8
)

// round is the batches of one Kafka transaction, and decides when the transaction ends. A stream reuses one round.
type round struct {
	// interval is the least time between two commits, unless a round is full.
	interval time.Duration
	// extendedAge replaces maxRoundAge if it is longer.
	extendedAge time.Duration
	// lastEnd is when the previous round began to commit, and start when the current round got its first batch.
	lastEnd, start time.Time
	// sequence is the sequence number of the last batch.
	sequence uint64
	bytes    int
	// due says that the round is to be committed as soon as the previous job has ended.
	due bool
}

func (r *round) empty() bool { return r.start.IsZero() }

// add counts a batch, and returns how long to wait for another batch before the round is due.
func (r *round) add(sequence uint64, bytes int, backlog bool, now time.Time) time.Duration {
	if r.empty() {
		r.start = now
	}
	r.sequence, r.bytes = sequence, r.bytes+bytes
	untilOld := max(maxRoundAge, r.interval, r.extendedAge) - now.Sub(r.start)
	if r.due = untilOld <= 0; r.due || backlog {
		return untilOld
	}
	// After a quiet period the wait is zero or negative, so a single record is committed at once.
	return r.interval - now.Sub(r.lastEnd)
}

// observeCommit takes the duration of the last commit, and the timeout of a transaction, which a round must stay well within.
func (r *round) observeCommit(took, timeout time.Duration) {
	r.extendedAge = min(agePerCommitTime*took, timeout/8, time.Second)
}

// endedRound is a round whose commit has started.
type endedRound struct {
	round
	// ended is when the commit started, and letters is the number of dead letters in the round.
	ended   time.Time
	letters int
}

// end returns the round, and starts the next round.
func (r *round) end(now time.Time) endedRound {
	ended := endedRound{round: *r, ended: now}
	*r = round{interval: r.interval, extendedAge: r.extendedAge, lastEnd: now}
	return ended
}

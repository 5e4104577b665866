package publisher

import (
	"sync"
	"time"
)

const (
	// minRoundBytes is the lowest limit. It is so low that, under a backlog, each batch is a round of its own.
	minRoundBytes = 64 << 10
	// quotaWindow is a little more than the time over which a broker measures a client's rate by default.
	// The broker lets a whole window's bytes through at once, so a shorter period without a throttle does not show that the quota is kept.
	quotaWindow = 15 * time.Second
)

// roundLimit keeps rounds small enough to commit within the transaction's timeout. The zero value allows the largest round.
type roundLimit struct {
	mu sync.Mutex
	// halvings is how often maxRoundBytes has been halved.
	halvings int
	// growsFrom is the earliest time at which the limit may be doubled again.
	growsFrom time.Time
}

// sharedLimit is one limit for all streams, present and future, because the streams share the brokers' quota.
var sharedLimit roundLimit

// roundCost describes a round that has ended.
type roundCost struct {
	bytes int
	// took is the time from the round's first batch to the round's end, and throttle is how long a quota made the producer wait.
	took, throttle time.Duration
	failed         bool
}

func (l *roundLimit) bytes() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maxRoundBytes >> l.halvings
}

// adjust lowers the limit after a throttled or timed-out round, and doubles the limit after a full round that was quick. timeout is the transaction's.
func (l *roundLimit) adjust(c roundCost, timeout time.Duration, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	throttled := c.throttle > timeout/8
	if throttled {
		l.growsFrom = now.Add(quotaWindow)
	}
	switch {
	case c.failed && throttled:
		l.shrinkTo(minRoundBytes)
	case c.failed && c.took > timeout/2:
		l.shrinkTo(c.bytes / 4)
	case throttled:
		l.shrinkTo(c.bytes / 2)
	case !c.failed && c.bytes >= maxRoundBytes>>l.halvings && c.took < timeout/3 && now.After(l.growsFrom):
		l.halvings = max(l.halvings-1, 0)
	}
}

func (l *roundLimit) shrinkTo(bytes int) {
	for maxRoundBytes>>l.halvings > max(bytes, minRoundBytes) {
		l.halvings++
	}
}

package publisher

import (
	"sync"
	"time"
)

const (
	// minRoundBytes makes each batch of a backlog a round.
	minRoundBytes = 64 << 10
	// quotaWindow is a little more than the time over which a broker measures a client's rate by default.
	// The broker lets a whole window's bytes through at once, so a shorter time with no throttle shows nothing.
	quotaWindow = 15 * time.Second
)

// roundLimit keeps rounds small enough to commit within the transaction's timeout. The zero value allows the largest round.
type roundLimit struct {
	mu sync.Mutex
	// halvings is how often maxRoundBytes has been halved.
	halvings  int
	growsFrom time.Time
}

// sharedLimit outlasts streams, and all streams share it, as they share the brokers' quota.
var sharedLimit roundLimit

// roundCost is what a round took.
type roundCost struct {
	bytes int
	// took is the time from its first batch to its end, and throttle how long a quota made the producer wait.
	took, throttle time.Duration
	failed         bool
}

func (l *roundLimit) bytes() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maxRoundBytes >> l.halvings
}

// adjust takes a round that has ended now.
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

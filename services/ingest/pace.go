package ingest

import (
	"context"
	"errors"
	"time"
)

const (
	// maxLinger bounds what gathering adds to latency while acks come on time.
	maxLinger = 5 * time.Millisecond
	// fetchesPerDelay is how many batches are sent in the time by which acks are late.
	// It is about what the publisher's queues hold, and so what one slow commit can cover.
	fetchesPerDelay = 8
	maxFetchGap     = time.Second
)

// errFetchQuota explains a throttle. A broker answers a throttled fetch with no records, so a quota can stop the flow with no error.
var errFetchQuota = errors.New("over the quota consumer_byte_rate or request_percentage of Shunt's client id or user; " +
	"a record batch larger than ten seconds of consumer_byte_rate is never served")

// Pacer has a stream's lanes gather a trickle, rather than send it record by record.
//
// The queues downstream count batches, and nothing there merges them. At a fixed pace, a slow commit
// or store would take fewer batches a second than come, however few records they hold.
type Pacer struct {
	commitInterval time.Duration
	progress       *progress
	// lock lets the lanes through one at a time, so that the busy ones share a rate and the idle ones take none of it.
	lock chan struct{}
}

func NewPacer(commitInterval time.Duration, p *progress) *Pacer {
	return &Pacer{commitInterval, p, make(chan struct{}, 1)}
}

// Wait returns when a lane that got all that there was may fetch again.
func (p *Pacer) Wait(ctx context.Context, answered time.Time) {
	select {
	case p.lock <- struct{}{}:
	case <-ctx.Done():
		return
	}
	late := p.progress.ackDelay(time.Now()) - p.commitInterval
	sleep(ctx, min(late/fetchesPerDelay, maxFetchGap))
	<-p.lock
	sleep(ctx, min(p.commitInterval/4, maxLinger)-time.Since(answered))
}

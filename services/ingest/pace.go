package ingest

import (
	"context"
	"errors"
	"time"
)

const (
	// promptPace bounds what gathering adds to latency while acks come on time.
	promptPace = 5 * time.Millisecond
	// batchesPerDelay is how many batches are sent in the time by which acks are late.
	// It is about what the publisher's queues hold, and so what one slow commit can cover.
	batchesPerDelay = 8
	longestGap      = time.Second
)

// errFetchQuota explains a throttle. A broker answers a throttled fetch with no records, so a quota can stop the flow with no error.
var errFetchQuota = errors.New("over the quota consumer_byte_rate or request_percentage of Shunt's client id or user; " +
	"a record batch larger than ten seconds of consumer_byte_rate is never served")

// pacer has a stream's lanes gather a trickle, rather than send it record by record.
//
// The queues downstream count batches, and nothing there merges them. At a fixed pace, a slow commit
// or store would take fewer batches a second than come, however few records they hold.
type pacer struct {
	commitInterval time.Duration
	progress       *progress
	// gate lets the lanes through one at a time, so that the busy ones share a rate and the idle ones take none of it.
	gate chan struct{}
}

func newPacer(commitInterval time.Duration, p *progress) *pacer {
	return &pacer{commitInterval, p, make(chan struct{}, 1)}
}

// wait returns when a lane that got all that there was may fetch again.
func (p *pacer) wait(ctx context.Context, answered time.Time) {
	select {
	case p.gate <- struct{}{}:
	case <-ctx.Done():
		return
	}
	late := p.progress.ackDelay(time.Now()) - p.commitInterval
	sleep(ctx, min(late/batchesPerDelay, longestGap))
	<-p.gate
	sleep(ctx, min(p.commitInterval/4, promptPace)-time.Since(answered))
}

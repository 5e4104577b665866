package searchsink

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// Stamp is a moment by the clock that versions documents. Writes made with it
// win over all that came before that moment, and lose to all that comes after.
type Stamp struct {
	version  int64
	leaseEnd time.Time
}

// Stamp returns the present moment.
func (c *Client) Stamp(ctx context.Context, clock redis.Cmdable) (Stamp, error) {
	asked := time.Now()
	now, err := clock.Time(ctx).Result()
	if err != nil {
		return Stamp{}, fmt.Errorf("reading Redis's clock: %w", err)
	}
	return Stamp{now.UnixNano(), asked.Add(c.lease)}, nil
}

// Stale says whether too little of a stamp's lease is left to start writing.
func (c *Client) Stale(s Stamp) bool { return time.Until(s.leaseEnd) < c.lease/2 }

// Put writes, in order, the documents among writes that belong to no source range. Those that are refused go to b.Reject.
func (c *Client) Put(ctx context.Context, b *sink.Batch, writes []*sink.Write, at Stamp) error {
	send := func(r *request) error {
		if r == nil {
			return nil
		}
		r.err = c.deliver(ctx, r, at.leaseEnd)
		close(r.done)
		return r.err
	}
	var e encoder
	for i, w := range writes {
		if w.Destination.GetOpensearch() == nil {
			continue
		}
		if err := send(e.add(b, w, at.version-int64(len(writes)-i))); err != nil {
			return err
		}
	}
	if err := send(e.request); err != nil {
		return err
	}
	return b.Settle()
}

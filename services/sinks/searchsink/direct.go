package searchsink

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// directWriter gives its documents versions just below the time at which the writer was made. That time
// comes from Redis's clock, like all versions. So the writer replaces every document written before that
// time, and no document written later.
type directWriter struct {
	client *client
	// createdAt is when the writer was made, in nanoseconds by Redis's clock.
	createdAt int64
	leaseEnd  time.Time
}

// NewDirectWriter implements sink.Client.
func (c *client) NewDirectWriter(ctx context.Context, state redis.Cmdable) (sink.DirectWriter, error) {
	leaseStart := time.Now()
	now, err := state.Time(ctx).Result()
	if err != nil {
		return nil, fmt.Errorf("reading Redis's clock: %w", err)
	}
	return directWriter{c, now.UnixNano(), leaseStart.Add(c.lease)}, nil
}

// Name implements sink.Writer.
func (directWriter) Name() string { return name }

// Expired implements sink.DirectWriter. It is true once too little of the lease is left to start writing.
func (d directWriter) Expired() bool { return time.Until(d.leaseEnd) < d.client.lease/2 }

// Write implements sink.Writer. It sends one request at a time, so the documents are written in order.
func (d directWriter) Write(ctx context.Context, batches []*sink.Batch) error {
	send := func(r *request) error {
		if r == nil {
			return nil
		}
		r.err = d.client.send(ctx, r, d.leaseEnd)
		close(r.done)
		return r.err
	}
	version := d.createdAt
	for _, b := range batches {
		version -= int64(len(b.Targets))
	}
	var e encoder
	for b, w := range sink.SelectWrites(batches, nil, isForOpenSearch) {
		if err := send(e.add(b, w, version)); err != nil {
			return err
		}
		version++
	}
	return send(e.request)
}

package versions

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// Direct gives direct writes versions just below the time at which it was made. That time comes from Redis's
// clock, like all versions. So these writes replace every row written before that time, and no row written later.
type Direct struct {
	store sink.Connector
	// createdAt is in nanoseconds by Redis's clock.
	createdAt int64
	// LeaseStart is a moment before createdAt, by this process's clock.
	LeaseStart time.Time
}

// NewDirect reads Redis's clock. Call it in sink.Client.NewDirectWriter.
func NewDirect(ctx context.Context, store sink.Connector, state redis.Cmdable) (Direct, error) {
	leaseStart := time.Now()
	now, err := state.Time(ctx).Result()
	if err != nil {
		return Direct{}, fmt.Errorf("reading Redis's clock: %w", err)
	}
	return Direct{store, now.UnixNano(), leaseStart}, nil
}

// Assign yields the store's writes in order, with rising versions.
func (d Direct) Assign(batches []*sink.Batch) iter.Seq[Write] {
	return func(yield func(Write) bool) {
		version := d.createdAt
		for _, b := range batches {
			version -= int64(len(b.Targets))
		}
		for b, w := range sink.SelectWrites(batches, nil, belongsTo(d.store)) {
			if !yield(Write{w, b, version}) {
				return
			}
			version++
		}
	}
}

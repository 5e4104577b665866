package redissink

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/sinks/ordering"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// Put applies, in one step and in order, the writes that are Redis's. They
// belong to no source range, so no mark moves. An incomplete row goes to
// b.Reject. Where client watches keys, the error may be redis.TxFailedErr.
func Put(ctx context.Context, client redis.Cmdable, b *sink.Batch, writes []*sink.Write) error {
	var partial []string
	for _, w := range writes {
		if keepsColumns(w.Destination) {
			partial = append(partial, string(w.Key))
		}
	}
	rows, err := storedRows(ctx, client, partial)
	if err != nil {
		return err
	}
	var c chunk
	c.reset(rows)
	for _, w := range writes {
		if forRedis(w.Destination) {
			c.take(b, w, ordering.Verdict{})
		}
	}
	c.rejectIncomplete()
	if len(c.rows) == 0 {
		return nil
	}
	tx := client.TxPipeline()
	c.queue(ctx, tx)
	if _, err := tx.Exec(ctx); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	return nil
}

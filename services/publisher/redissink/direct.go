package redissink

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/publisher/sink"
)

// Put applies, in one step and in order, the writes that are Redis's. They
// belong to no source range, so no mark moves. An incomplete row goes to
// b.Reject. Where client watches keys, the error may be redis.TxFailedErr.
func Put(ctx context.Context, client redis.Cmdable, b *sink.Batch, writes []*sink.Write) error {
	var own []*sink.Write
	var partial []string
	for _, w := range writes {
		if to := w.Destination.GetRedis(); to != nil {
			if own = append(own, w); len(to.KeepColumns) > 0 {
				partial = append(partial, string(w.Key))
			}
		}
	}
	if len(own) == 0 {
		return nil
	}
	rows, err := storedRows(ctx, client, partial)
	if err != nil {
		return err
	}
	tx := client.TxPipeline()
	for _, w := range own {
		to, key, value := w.Destination.GetRedis(), string(w.Key), w.Value
		if len(to.KeepColumns) > 0 && value != nil {
			var missing string
			if value, missing = keep(value, rows[key], to.KeepColumns); missing != "" {
				rejectIncomplete(b, w, missing)
			}
		}
		if rows != nil {
			rows[key] = value
		}
		if value == nil {
			tx.Del(ctx, key)
		} else {
			tx.Set(ctx, key, value, time.Duration(to.TtlMs)*time.Millisecond)
		}
	}
	if _, err := tx.Exec(ctx); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	return nil
}

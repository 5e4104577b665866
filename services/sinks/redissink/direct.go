package redissink

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// directWriter writes a batch in one Redis transaction, and moves no mark.
type directWriter struct {
	*client
	// connection may watch keys. If one of those keys changes, Write fails with redis.TxFailedErr and writes nothing.
	connection redis.Cmdable
}

// NewDirectWriter implements sink.Client.
func (c *client) NewDirectWriter(_ context.Context, state redis.Cmdable) (sink.DirectWriter, error) {
	return directWriter{c, state}, nil
}

// Name implements sink.Writer.
func (directWriter) Name() string { return mark.Redis }

// Expired implements sink.DirectWriter. A WATCH does not expire.
func (directWriter) Expired() bool { return false }

// Write implements sink.Writer.
func (d directWriter) Write(ctx context.Context, batches []*sink.Batch) error {
	for range sink.SelectWrites(batches, nil, setsTTL) {
		if err := redisconn.Check(ctx, d.redis, true); err != nil {
			return err
		}
		break
	}
	var buffer rowBuffer
	if err := buffer.load(ctx, d.connection, batches, nil, nil, keysToRead(batches, nil, nil)); err != nil || len(buffer.rows) == 0 {
		return err
	}
	tx := d.connection.TxPipeline()
	buffer.queue(ctx, tx)
	if _, err := tx.Exec(ctx); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	buffer.rejectIncomplete()
	return nil
}

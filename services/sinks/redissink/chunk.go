package redissink

import (
	"context"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/ordering"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// chunk holds the last write to each key. It points into its batches' data, so
// it is reset before they are passed on.
type chunk struct {
	rows  []row
	index map[string]int
	// stored has the rows in Redis that writes take columns from.
	stored     map[string][]byte
	incomplete []incompleteRow
	// now is in milliseconds.
	now int64
	// sets and removals are commands, kept for their memory.
	sets, removals []any
}

// row is a write. Its key and value are strings because go-redis takes a
// pointer to one without the allocation that a slice in an interface costs.
type row struct {
	key, value string
	remove     bool
	ttlMillis  int64
}

func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// reset empties the chunk. stored has the rows that the next writes take columns from.
func (c *chunk) reset(stored map[string][]byte) {
	clear(c.rows)
	clear(c.index)
	c.rows, c.stored, c.incomplete, c.now = c.rows[:0], stored, nil, time.Now().UnixMilli()
}

func forRedis(d *flowv1.Destination) bool { return d.GetRedis() != nil }

// load replaces the chunk's content with the batches' writes to Redis, from the marks on.
// verdicts is nil, or has an entry for each of those writes. storedKeys comes from keysToRead.
func (c *chunk) load(ctx context.Context, client redis.Cmdable, batches []*sink.Batch, marks mark.Positions, verdicts []ordering.Verdict, storedKeys []string) error {
	stored, err := storedRows(ctx, client, storedKeys)
	if err != nil {
		return err
	}
	c.reset(stored)
	for b, w := range sink.SelectWrites(batches, marks, forRedis) {
		var verdict ordering.Verdict
		if verdicts != nil {
			verdict, verdicts = verdicts[0], verdicts[1:]
		}
		c.take(b, w, verdict)
	}
	return nil
}

// take adds a write to Redis.
func (c *chunk) take(b *sink.Batch, w *sink.Write, verdict ordering.Verdict) {
	to, value := w.Destination.GetRedis(), w.Value
	switch {
	case verdict.Superseded && (len(verdict.Fills) == 0 || value == nil):
		return
	case verdict.Superseded:
		value = fill(c.current(w.Key), value, verdict.Fills)
	case len(to.KeepColumns) > 0 && value != nil:
		var missing string
		if value, missing = keep(value, c.current(w.Key), to.KeepColumns); missing != "" {
			c.incomplete = append(c.incomplete, incompleteRow{b, *w, missing})
		}
	}
	r := row{key: view(w.Key), value: view(value), remove: value == nil, ttlMillis: to.TtlMs}
	// The time to live counts from the record, or a rebuild would revive rows that had expired.
	if to.TtlMs > 0 && w.Timestamp > 0 && !verdict.Superseded {
		r.ttlMillis -= max(c.now-w.Timestamp, 0)
		r.remove = r.remove || r.ttlMillis <= 0
	}
	c.put(r)
}

func (c *chunk) put(r row) {
	if i, seen := c.index[r.key]; seen {
		c.rows[i] = r
		return
	}
	if c.index == nil {
		c.index = map[string]int{}
	}
	c.index[r.key] = len(c.rows)
	c.rows = append(c.rows, r)
}

func (c *chunk) current(key []byte) []byte {
	if i, seen := c.index[string(key)]; seen {
		return []byte(c.rows[i].value)
	}
	return c.stored[string(key)]
}

// queue adds the chunk's commands to a transaction. Once Redis has queued them, none can fail.
func (c *chunk) queue(ctx context.Context, tx redis.Pipeliner) {
	c.sets, c.removals = append(c.sets[:0], "mset"), append(c.removals[:0], "del")
	for i := range c.rows {
		switch r := &c.rows[i]; {
		case r.remove:
			// Removing a key that is missing would not trip the WATCH of a replay that is about to write it.
			c.sets, c.removals = append(c.sets, &r.key, ""), append(c.removals, &r.key)
		case r.ttlMillis > 0:
			tx.Do(ctx, "set", &r.key, &r.value, "px", min(r.ttlMillis, longestTTLMillis))
		default:
			c.sets = append(c.sets, &r.key, &r.value)
		}
	}
	for _, command := range [][]any{c.sets, c.removals} {
		if len(command) > 1 {
			tx.Do(ctx, command...)
		}
	}
}

// Redis refuses a time to live that overflows its clock, and would then move the marks all the same.
const longestTTLMillis = 1 << 62

package redissink

import (
	"context"
	"fmt"
	"slices"
	"unsafe"

	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/publisher/sink"
)

// chunk holds the last write to each key. It points into its batches' data, so
// it is reset before they are passed on.
type chunk struct {
	rows  []row
	index map[string]int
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

func (c *chunk) reset() {
	clear(c.rows)
	clear(c.index)
	c.rows = c.rows[:0]
}

// add takes a batch's writes from the marks on. stored has the rows that keysToKeep named.
func (c *chunk) add(b *sink.Batch, marks mark.Positions, stored map[string][]byte) {
	if !slices.ContainsFunc(b.Destinations, func(d *flowv1.Destination) bool { return d.GetRedis() != nil }) {
		return
	}
	if keepsColumns(b) {
		rejectReplayed(b, marks, stored)
	}
	for w := range b.From(marks) {
		c.take(b, w, stored)
	}
}

// take adds a write, if it is Redis's. An incomplete row goes to b.Reject.
func (c *chunk) take(b *sink.Batch, w *sink.Write, stored map[string][]byte) {
	to := w.Destination.GetRedis()
	if to == nil {
		return
	}
	value := w.Value
	if len(to.KeepColumns) > 0 && value != nil {
		var missing string
		if value, missing = keep(value, c.current(w.Key, stored), to.KeepColumns); missing != "" {
			rejectIncomplete(b, w, missing)
		}
	}
	c.put(row{key: view(w.Key), value: view(value), remove: value == nil, ttlMillis: to.TtlMs})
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

func (c *chunk) current(key []byte, stored map[string][]byte) []byte {
	if i, seen := c.index[string(key)]; seen {
		return []byte(c.rows[i].value)
	}
	return stored[string(key)]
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

func keepsColumns(b *sink.Batch) bool {
	return slices.ContainsFunc(b.Destinations, func(d *flowv1.Destination) bool { return len(d.GetRedis().GetKeepColumns()) > 0 })
}

// keysToKeep lists the keys whose stored rows the batches need.
func keysToKeep(batches []*sink.Batch) []string {
	var keys []string
	for _, b := range batches {
		if !keepsColumns(b) {
			continue
		}
		for w := range b.From(nil) {
			if len(w.Destination.GetRedis().GetKeepColumns()) > 0 {
				keys = append(keys, string(w.Key))
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// keep returns row with the given columns taken from stored. A column that
// stored lacks is left out, and the name of one such is returned.
func keep(row, stored []byte, columns []string) (merged []byte, missing string) {
	if jsonscan.Validate(stored) != nil {
		stored = nil // Someone else's value.
	}
	merged = append(make([]byte, 0, len(row)+len(stored)), '{')
	for name, value := range jsonscan.Members(row) {
		if i := slices.IndexFunc(columns, func(column string) bool { return jsonscan.Equal(name, column) }); i >= 0 {
			if value = jsonscan.Lookup(stored, columns[i]); value == nil {
				missing = columns[i]
				continue
			}
		}
		if len(merged) > 1 {
			merged = append(merged, ',')
		}
		merged = append(append(append(merged, name...), ':'), value...)
	}
	return append(merged, '}'), missing
}

// rejectReplayed repeats the dead letters of writes that Redis has applied
// already, as a crash may have come before Kafka had them.
func rejectReplayed(b *sink.Batch, marks mark.Positions, stored map[string][]byte) {
	for w := range b.From(nil) {
		columns, row := w.Destination.GetRedis().GetKeepColumns(), stored[string(w.Key)]
		if len(columns) > 0 && row != nil && w.Offset < marks[w.Source].Offset {
			if _, missing := keep(w.Value, row, columns); missing != "" {
				rejectIncomplete(b, w, missing)
			}
		}
	}
}

func rejectIncomplete(b *sink.Batch, w *sink.Write, column string) {
	b.Reject(w, "COLUMN_UNAVAILABLE", fmt.Sprintf(
		"the source did not send column %q and Redis holds no value for it, so the row was written without it; set the table's REPLICA IDENTITY to FULL", column))
}

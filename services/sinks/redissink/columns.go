package redissink

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/ordering"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// PostgreSQL leaves a large column out of an update that doesn't change the column. This file merges such rows with the stored ones.

func keepsColumns(d *flowv1.Destination) bool { return len(d.GetRedis().GetKeepColumns()) > 0 }

// keysToRead lists the keys whose stored rows the batches need. verdicts is nil, or has an entry for each write to Redis.
func keysToRead(batches []*sink.Batch, marks mark.Positions, verdicts []ordering.Verdict) (keys []string) {
	for _, w := range sink.SelectWrites(batches, marks, keepsColumns) {
		keys = append(keys, string(w.Key))
	}
	if slices.ContainsFunc(verdicts, func(v ordering.Verdict) bool { return len(v.Fills) > 0 }) {
		for _, w := range sink.SelectWrites(batches, marks, forRedis) {
			if len(verdicts[0].Fills) > 0 {
				keys = append(keys, string(w.Key))
			}
			verdicts = verdicts[1:]
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func storedRows(ctx context.Context, client redis.Cmdable, keys []string) (map[string][]byte, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	values, err := client.MGet(ctx, keys...).Result()
	if err != nil {
		return nil, fmt.Errorf("reading rows from Redis: %w", err)
	}
	rows := map[string][]byte{}
	for i, value := range values {
		if row, found := value.(string); found {
			rows[keys[i]] = []byte(row)
		}
	}
	return rows, nil
}

// appendMember adds a member to the object that dst ends in.
func appendMember(dst, name, value []byte) []byte {
	if len(dst) > 1 {
		dst = append(dst, ',')
	}
	return append(append(append(dst, name...), ':'), value...)
}

func indexOf(columns []string, name []byte) int {
	return slices.IndexFunc(columns, func(column string) bool { return jsonscan.Equal(name, column) })
}

// keep returns row with the given columns taken from stored. A column that
// stored lacks is left out, and the name of one such is returned.
func keep(row, stored []byte, columns []string) (merged []byte, missing string) {
	if jsonscan.Validate(stored) != nil {
		stored = nil // Someone else's value.
	}
	merged = append(make([]byte, 0, len(row)+len(stored)), '{')
	for name, value := range jsonscan.Members(row) {
		if i := indexOf(columns, name); i >= 0 {
			if value = jsonscan.Lookup(stored, columns[i]); value == nil {
				missing = columns[i]
				continue
			}
		}
		merged = appendMember(merged, name, value)
	}
	return append(merged, '}'), missing
}

// fill returns the stored row with the given columns taken from an earlier change that arrived late.
// With no stored row, the later change is still on its way, and will take the columns from the earlier one.
func fill(stored, earlier []byte, columns []string) []byte {
	if jsonscan.Validate(stored) != nil {
		return earlier
	}
	merged := append(make([]byte, 0, len(stored)+len(earlier)), '{')
	added := slices.DeleteFunc(slices.Clone(columns), func(column string) bool { return jsonscan.Lookup(earlier, column) == nil })
	for name, value := range jsonscan.Members(stored) {
		if i := indexOf(added, name); i >= 0 {
			value = jsonscan.Lookup(earlier, added[i])
			added = slices.Delete(added, i, i+1)
		}
		merged = appendMember(merged, name, value)
	}
	for _, column := range added {
		merged = appendMember(merged, jsonscan.AppendQuoted(nil, column), jsonscan.Lookup(earlier, column))
	}
	return append(merged, '}')
}

// incompleteRow is a write whose row lacks a column.
type incompleteRow struct {
	batch  *sink.Batch
	write  sink.Write
	column string
}

func (r incompleteRow) letter() deadletter.Letter {
	return r.write.RejectionLetter("COLUMN_UNAVAILABLE", fmt.Sprintf(
		"the source did not send column %q and Redis holds no value for it, so the row was written without it; set the table's REPLICA IDENTITY to FULL", r.column))
}

// rejectIncomplete gives the batches their dead letters, once the chunk is written.
func (c *chunk) rejectIncomplete() {
	for _, r := range c.incomplete {
		letter := r.letter()
		r.batch.Reject(&r.write, letter.Reason, letter.Detail)
	}
}

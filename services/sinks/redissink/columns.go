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

// PostgreSQL leaves a large column out of an update that doesn't change the column.
// This file merges such a row with the row that Redis holds.

func keepsColumns(d *flowv1.Destination) bool { return len(d.GetRedis().GetKeepColumns()) > 0 }

// keysToRead lists the keys whose stored rows must be read, because a write keeps or fills columns.
// decisions is nil, or has an entry for each write to Redis at or above the marks.
func keysToRead(batches []*sink.Batch, marks mark.Positions, decisions []ordering.Decision) (keys []string) {
	for _, w := range sink.SelectWrites(batches, marks, keepsColumns) {
		keys = append(keys, string(w.Key))
	}
	if slices.ContainsFunc(decisions, func(v ordering.Decision) bool { return len(v.FillColumns) > 0 }) {
		for _, w := range sink.SelectWrites(batches, marks, isForRedis) {
			if len(decisions[0].FillColumns) > 0 {
				keys = append(keys, string(w.Key))
			}
			decisions = decisions[1:]
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// readRows returns the values of the keys that exist.
func readRows(ctx context.Context, client redis.Cmdable, keys []string) (map[string][]byte, error) {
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

// appendMember appends a member to dst, which is a JSON object without its closing brace. name is already quoted.
func appendMember(dst, name, value []byte) []byte {
	if len(dst) > 1 {
		dst = append(dst, ',')
	}
	return append(append(append(dst, name...), ':'), value...)
}

// columnIndex returns the index in columns of a quoted JSON name, or -1.
func columnIndex(columns []string, name []byte) int {
	return slices.IndexFunc(columns, func(column string) bool { return jsonscan.Equal(name, column) })
}

// keepStoredColumns returns row with the values of the given columns taken from stored.
// A column that stored lacks is left out of the result, and missing names one such column.
func keepStoredColumns(row, stored []byte, columns []string) (merged []byte, missing string) {
	if jsonscan.Validate(stored) != nil {
		stored = nil // The key has no value, or a value that Shunt did not write.
	}
	merged = append(make([]byte, 0, len(row)+len(stored)), '{')
	for name, value := range jsonscan.Members(row) {
		if i := columnIndex(columns, name); i >= 0 {
			if value = jsonscan.Lookup(stored, columns[i]); value == nil {
				missing = columns[i]
				continue
			}
		}
		merged = appendMember(merged, name, value)
	}
	return append(merged, '}'), missing
}

// fillColumns returns the stored row with the given columns taken from an earlier change that arrived late.
//
// If there is no stored row, the later change has been stamped but not written yet. fillColumns
// then returns the earlier row, from which the later change will take the columns.
func fillColumns(stored, earlier []byte, columns []string) []byte {
	if jsonscan.Validate(stored) != nil {
		return earlier
	}
	merged := append(make([]byte, 0, len(stored)+len(earlier)), '{')
	added := slices.DeleteFunc(slices.Clone(columns), func(column string) bool { return jsonscan.Lookup(earlier, column) == nil })
	for name, value := range jsonscan.Members(stored) {
		if i := columnIndex(added, name); i >= 0 {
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

// incompleteRow is a write whose row lacks a column that neither the source nor Redis has.
type incompleteRow struct {
	batch  *sink.Batch
	write  sink.Write
	column string
}

func (r incompleteRow) letter() deadletter.Letter {
	return r.write.RejectionLetter("COLUMN_UNAVAILABLE", fmt.Sprintf(
		"the source did not send column %q and Redis holds no value for it, so the row was written without it; set the table's REPLICA IDENTITY to FULL", r.column))
}

// rejectIncomplete adds a dead letter to the batch of each incomplete row. It is called once the rows are written.
func (buf *rowBuffer) rejectIncomplete() {
	for _, r := range buf.incomplete {
		letter := r.letter()
		r.batch.Reject(&r.write, letter.Reason, letter.Detail)
	}
}

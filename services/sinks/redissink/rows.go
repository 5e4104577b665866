package redissink

import (
	"cmp"
	"context"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/ordering"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// rowBuffer collects the last write to each key of a chunk. The rows point into
// the batches' data, so the buffer must be reset before the batches are passed on.
type rowBuffer struct {
	rows []row
	// indexByKey has the index in rows of each key.
	indexByKey map[string]int
	// stored has the rows that were read from Redis because writes take columns from them.
	stored map[string][]byte
	// incomplete has the writes that lack a column, and that also become dead letters.
	incomplete []incompleteRow
	// now is the time of the last reset, in milliseconds.
	now int64
	// sets and removals are the arguments of MSET and DEL. They are fields so that their memory is reused.
	sets, removals []any
}

// row is the write to one key. The key and value are strings because go-redis accepts a pointer to a
// string, which fits in an interface without an allocation. A byte slice in an interface needs an allocation.
type row struct {
	key, value string
	remove     bool
	ttlMillis  int64
}

// unsafeString returns a string that shares b's memory. The string is valid only while b does not change.
func unsafeString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// reset empties the buffer. stored has the rows that the next writes take columns from.
func (buf *rowBuffer) reset(stored map[string][]byte) {
	clear(buf.rows)
	clear(buf.indexByKey)
	buf.rows, buf.stored, buf.incomplete, buf.now = buf.rows[:0], stored, nil, time.Now().UnixMilli()
}

func isForRedis(d *flowv1.Destination) bool { return d.GetRedis() != nil }

// load replaces the buffer's content with the batches' writes to Redis. It skips the writes below
// the marks, which Redis already has. decisions is nil, or has an entry for each remaining write.
// storedKeys comes from keysToRead.
func (buf *rowBuffer) load(ctx context.Context, client redis.Cmdable, batches []*sink.Batch, marks mark.Positions, decisions []ordering.Decision, storedKeys []string) error {
	stored, err := readRows(ctx, client, storedKeys)
	if err != nil {
		return err
	}
	buf.reset(stored)
	for b, w := range sink.SelectWrites(batches, marks, isForRedis) {
		var decision ordering.Decision
		if decisions != nil {
			decision, decisions = decisions[0], decisions[1:]
		}
		buf.addWrite(b, w, decision)
	}
	return nil
}

// addWrite adds the row that a write leaves under its key. A superseded write at most supplies some columns.
func (buf *rowBuffer) addWrite(b *sink.Batch, w *sink.Write, decision ordering.Decision) {
	to, value := w.Destination.GetRedis(), w.Value
	switch {
	case decision.Superseded && (len(decision.FillColumns) == 0 || value == nil):
		return
	case decision.Superseded:
		value = fillColumns(buf.currentValue(w.Key), value, decision.FillColumns)
	case len(to.KeepColumns) > 0 && value != nil:
		var missing string
		if value, missing = keepStoredColumns(value, buf.currentValue(w.Key), to.KeepColumns); missing != "" {
			buf.incomplete = append(buf.incomplete, incompleteRow{b, *w, missing})
		}
	}
	r := row{key: unsafeString(w.Key), value: unsafeString(value), remove: value == nil, ttlMillis: to.TtlMs}
	// The ttl counts from the record's timestamp. Otherwise a rebuild would bring back rows that had expired.
	// A superseded write only adds columns to the later change's row, so that change's timestamp counts.
	if timestamp := cmp.Or(decision.LatestTimestamp, w.Timestamp); to.TtlMs > 0 && timestamp > 0 {
		r.ttlMillis -= max(buf.now-timestamp, 0)
		r.remove = r.remove || r.ttlMillis <= 0
	}
	buf.setRow(r)
}

// setRow adds a row, or replaces the buffer's row for the same key.
func (buf *rowBuffer) setRow(r row) {
	if i, seen := buf.indexByKey[r.key]; seen {
		buf.rows[i] = r
		return
	}
	if buf.indexByKey == nil {
		buf.indexByKey = map[string]int{}
	}
	buf.indexByKey[r.key] = len(buf.rows)
	buf.rows = append(buf.rows, r)
}

// currentValue returns the key's value after the writes that were added so far.
func (buf *rowBuffer) currentValue(key []byte) []byte {
	if i, seen := buf.indexByKey[string(key)]; seen {
		return []byte(buf.rows[i].value)
	}
	return buf.stored[string(key)]
}

// queue adds the commands for the rows to a transaction. Redis does not roll a transaction
// back, so a command must never fail after Redis has queued the command.
func (buf *rowBuffer) queue(ctx context.Context, tx redis.Pipeliner) {
	buf.sets, buf.removals = append(buf.sets[:0], "mset"), append(buf.removals[:0], "del")
	for i := range buf.rows {
		switch r := &buf.rows[i]; {
		case r.remove:
			// The key is set before it is removed. A replay that is about to write the key
			// watches the key, and a DEL of a missing key would not trigger that WATCH.
			buf.sets, buf.removals = append(buf.sets, &r.key, ""), append(buf.removals, &r.key)
		case r.ttlMillis > 0:
			tx.Do(ctx, "set", &r.key, &r.value, "px", min(r.ttlMillis, maxTTLMillis))
		default:
			buf.sets = append(buf.sets, &r.key, &r.value)
		}
	}
	for _, command := range [][]any{buf.sets, buf.removals} {
		if len(command) > 1 {
			tx.Do(ctx, command...)
		}
	}
}

// maxTTLMillis limits a ttl. Redis refuses a SET whose ttl overflows Redis's clock, and
// the rest of the transaction would still move the marks.
const maxTTLMillis = 1 << 62

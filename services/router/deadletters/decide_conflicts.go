package deadletters

import (
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
	"github.com/shunt-cdc/shunt/services/sinks"
)

// storeKey is a key in a store, such as a Redis key or a document of an index.
type storeKey struct{ store, namespace, key string }

// storeKeyOf returns the key that a write replaces. It returns false for a write that replaces nothing, such as a Kafka record.
func storeKeyOf(to *flowv1.Destination, key []byte) (storeKey, bool) {
	store := sinks.StoreOf(to)
	if store == nil {
		return storeKey{}, false
	}
	namespace, replaces := store.Replaces(to)
	return storeKey{store.Name(), namespace, string(key)}, replaces
}

// overwrites says whether the attempt would replace a key or a document. Such an attempt must be given to a conflictTracker.
func (a *attempt) overwrites() bool {
	return slices.ContainsFunc(a.writes, func(w *write) bool {
		_, overwrites := storeKeyOf(w.Destination, w.Key)
		return overwrites
	})
}

// conflictTracker holds the attempts' writes to the stores, by key. When a later source
// record writes the same key, the tracker marks the write as superseded and drops it.
type conflictTracker map[storeKey][]trackedWrite

// trackedWrite is a write, with the attempt and the source record that it came from.
type trackedWrite struct {
	*write
	attempt   *attempt
	record    route.RecordID
	timestamp int64
	// winsTieAgainst has the records of letters that were tracked earlier, with the same key and timestamp
	// in another partition. They do not supersede this write. Otherwise the tied letters would
	// supersede each other, and none of them would be written.
	winsTieAgainst []route.RecordID
}

// track adds the writes of an attempt. record is the source record of the attempt's letter.
func (c conflictTracker) track(a *attempt, record route.Record) {
	for _, w := range a.writes {
		if k, overwrites := storeKeyOf(w.Destination, w.Key); overwrites && !w.superseded {
			tracked := trackedWrite{write: w, attempt: a, record: record.RecordID, timestamp: record.Timestamp}
			for _, other := range c[k] {
				if other.timestamp == tracked.timestamp && other.record.Source != tracked.record.Source {
					tracked.winsTieAgainst = append(tracked.winsTieAgainst, other.record)
				}
			}
			c[k] = append(c[k], tracked)
		}
	}
}

// observe is called for each write that a scanned source record makes. It supersedes the
// tracked writes to the same key that came from earlier records.
func (c conflictTracker) observe(record route.Record, to *flowv1.Destination, key []byte) {
	k, overwrites := storeKeyOf(to, key)
	if !overwrites || c[k] == nil {
		return
	}
	c[k] = slices.DeleteFunc(c[k], func(tracked trackedWrite) bool {
		// Only timestamps order the records of different partitions. On a tie, the stored row stays.
		later := record.Timestamp >= tracked.timestamp && !slices.Contains(tracked.winsTieAgainst, record.RecordID)
		if record.Source == tracked.record.Source {
			later = record.Offset > tracked.record.Offset
		}
		if column := tracked.columnStillNeeded(to); later && column != "" {
			tracked.attempt.partlySuperseded = append(tracked.attempt.partlySuperseded, partlySupersededWrite{tracked.write, column})
		} else {
			tracked.superseded = later
		}
		return tracked.superseded
	})
	if len(c[k]) == 0 {
		delete(c, k)
	}
}

// columnStillNeeded returns a column for which w has a value, and which a later write leaves unchanged.
// It returns "" if there is no such column.
func (w *write) columnStillNeeded(later *flowv1.Destination) string {
	store := sinks.StoreOf(later)
	for _, column := range store.KeptColumns(later) {
		if w.Value != nil && !slices.Contains(store.KeptColumns(w.Destination), column) {
			return column
		}
	}
	return ""
}

// partlySupersededWrite is a write that a later write replaces, except for one column.
type partlySupersededWrite struct {
	*write
	column string
}

// failIfPartlySuperseded fails the attempt if one of its writes is still only partly superseded.
// Such a write cannot be made, because it is older than the stored row. It cannot be
// left out either, because the stored row needs one of its columns.
func (a *attempt) failIfPartlySuperseded() {
	if i := slices.IndexFunc(a.partlySuperseded, func(w partlySupersededWrite) bool { return !w.superseded }); i >= 0 {
		*a = *failedAttempt(reasonPartlySuperseded, "a later update replaced the row but for column %.100q; to rewrite the row, run: shunt offsets seek --to earliest --sinks %s",
			a.partlySuperseded[i].column, mark.SinkOf(a.partlySuperseded[i].Destination))
	}
}

// redisKeys lists the Redis keys that the replay still has to write, which the publisher must watch. Every other store is protected by versions.
func (c conflictTracker) redisKeys() (keys [][]byte) {
	for k := range c {
		if k.store == mark.Redis {
			keys = append(keys, []byte(k.key))
		}
	}
	return keys
}

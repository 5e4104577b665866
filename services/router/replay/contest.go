package replay

import (
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
	"github.com/shunt-cdc/shunt/services/sinks"
)

// place is a key in a store, such as a Redis key or a document of an index.
type place struct{ store, namespace, key string }

// placeOf reports false for a write that replaces nothing.
func placeOf(to *flowv1.Destination, key []byte) (place, bool) {
	store := sinks.StoreOf(to)
	if store == nil {
		return place{}, false
	}
	namespace, replaces := store.Replaces(to)
	return place{store.Name(), namespace, string(key)}, replaces
}

// Overwrites says whether the attempt would replace a key or a document, and so must enter a Contest.
func (a *Attempt) Overwrites() bool {
	return slices.ContainsFunc(a.writes, func(w *write) bool {
		_, overwrites := placeOf(w.Destination, w.Key)
		return overwrites
	})
}

// Contest holds the attempts' writes to the stores, until a later record of the source takes their places.
type Contest map[place][]entry

type entry struct {
	*write
	attempt   *Attempt
	record    route.RecordID
	timestamp int64
	// beaten are other letters' records with the same time, one of which must be written.
	beaten []route.RecordID
}

// Enter adds the attempt for a record.
func (c Contest) Enter(a *Attempt, record route.Record) {
	for _, w := range a.writes {
		if at, overwrites := placeOf(w.Destination, w.Key); overwrites && !w.superseded {
			e := entry{write: w, attempt: a, record: record.RecordID, timestamp: record.Timestamp}
			for _, other := range c[at] {
				if other.timestamp == e.timestamp && other.record.Source != e.record.Source {
					e.beaten = append(e.beaten, other.record)
				}
			}
			c[at] = append(c[at], e)
		}
	}
}

// Observe takes a write that a record of the source gives.
func (c Contest) Observe(record route.Record, to *flowv1.Destination, key []byte) {
	at, overwrites := placeOf(to, key)
	if !overwrites || c[at] == nil {
		return
	}
	c[at] = slices.DeleteFunc(c[at], func(e entry) bool {
		// Partitions share no order but time. A tie keeps what is stored.
		later := record.Timestamp >= e.timestamp && !slices.Contains(e.beaten, record.RecordID)
		if record.Source == e.record.Source {
			later = record.Offset > e.record.Offset
		}
		if column := e.stillOwns(to); later && column != "" {
			e.attempt.owed = append(e.attempt.owed, owed{e.write, column})
		} else {
			e.superseded = later
		}
		return e.superseded
	})
	if len(c[at]) == 0 {
		delete(c, at)
	}
}

// stillOwns names a column that a later write leaves as it is, and for which this one has a value.
func (w *write) stillOwns(later *flowv1.Destination) string {
	for _, column := range later.GetRedis().GetKeepColumns() {
		if w.Value != nil && !slices.Contains(w.Destination.GetRedis().GetKeepColumns(), column) {
			return column
		}
	}
	return ""
}

// owed is a write of which a later one replaces all but a column.
type owed struct {
	*write
	column string
}

// Settle fails an attempt that can neither be written, being older than the stored row, nor left out.
func (a *Attempt) Settle() {
	if i := slices.IndexFunc(a.owed, func(o owed) bool { return !o.superseded }); i >= 0 {
		*a = *Fail(ReasonPartlySuperseded, "a later update replaced the row but for column %.100q; to rewrite the row, run: shunt offsets seek --to earliest --sinks redis", a.owed[i].column)
	}
}

// RedisKeys lists the keys that are still to be written.
func (c Contest) RedisKeys() (keys [][]byte) {
	for at := range c {
		if at.store == mark.Redis {
			keys = append(keys, []byte(at.key))
		}
	}
	return keys
}

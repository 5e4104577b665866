package replay

import (
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// place is a Redis key, or a document of an index.
type place struct{ index, key string }

// placeOf reports false for a write that replaces nothing.
func placeOf(to *flowv1.Destination, key []byte) (place, bool) {
	if search := to.GetOpensearch(); to.GetRedis() != nil || search != nil && !search.KeepFirst {
		return place{search.GetIndex(), string(key)}, true
	}
	return place{}, false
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
	record    route.Place
	timestamp int64
}

// Enter adds the attempt for a record.
func (c Contest) Enter(a *Attempt, record route.Record) {
	for _, w := range a.writes {
		if at, overwrites := placeOf(w.Destination, w.Key); overwrites && !w.superseded {
			c[at] = append(c[at], entry{w, record.Place, record.Timestamp})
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
		if e.superseded = record.Timestamp >= e.timestamp; record.Source == e.record.Source {
			e.superseded = record.Offset > e.record.Offset
		}
		return e.superseded
	})
	if len(c[at]) == 0 {
		delete(c, at)
	}
}

// RedisKeys lists the keys that are still to be written.
func (c Contest) RedisKeys() (keys [][]byte) {
	for at := range c {
		if at.index == "" {
			keys = append(keys, []byte(at.key))
		}
	}
	return keys
}

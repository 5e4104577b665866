package route

import (
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

// Batch is some source records, which are routed together.
type Batch struct {
	// Ranges say how many of the entries each partition has, in order.
	Ranges  []*flowv1.Range
	Entries []Entry
	// Bytes is the size of all keys and values.
	Bytes int
	// Fetch, unless 0, is the same for batches that left Kafka at the same time.
	// What was read of the table sets for one of them holds for the others.
	Fetch uint64
}

// BatchBytes is how large a batch should be at most. Larger ones cost less CPU, but the
// queues count batches, so they take more memory and make a drain longer.
func (p *Plan) BatchBytes() int {
	if slices.ContainsFunc(p.routes, func(r *route) bool { return r.each != nil || len(r.lookups) > 0 }) {
		return 256 << 10 // Their outputs can be many times the records' size.
	}
	return 640 << 10
}

// Entry is a record of a batch. A nil key or value is null, which differs from an empty one.
type Entry struct {
	Offset int64
	// Timestamp is in milliseconds. 0 stands for the present.
	Timestamp  int64
	Key, Value []byte
}

// Add appends an entry to the last range, and moves that range's end past it.
func (b *Batch) Add(e Entry) {
	last := b.Ranges[len(b.Ranges)-1]
	last.Until, last.Count = e.Offset+1, last.Count+1
	b.Entries, b.Bytes = append(b.Entries, e), b.Bytes+len(e.Key)+len(e.Value)
}

package route

import (
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

// Input is some source records, which are routed together.
type Input struct {
	// Ranges say how many of the entries each partition has, in order.
	Ranges  []*flowv1.Range
	Records []InputRecord
	// Bytes is the size of all keys and values.
	Bytes int
	// Fetch, unless 0, is the same for batches that left Kafka at the same time.
	// What was read of the table sets for one of them holds for the others.
	Fetch uint64
}

// InputBytes is how large a batch should be at most. Larger ones cost less CPU, but the
// queues count batches, so they take more memory and make a drain longer.
func (p *Plan) InputBytes() int {
	if slices.ContainsFunc(p.routes, func(r *route) bool { return r.each != nil || len(r.lookups) > 0 }) {
		return 256 << 10 // Their outputs can be many times the records' size.
	}
	return 640 << 10
}

// InputRecord is a record of a batch. A nil key or value is null, which differs from an empty one.
type InputRecord struct {
	Offset int64
	// Timestamp is in milliseconds. 0 stands for the present.
	Timestamp int64
	// Epoch is that of a position just after the record.
	Epoch      int32
	Key, Value []byte
}

// Add appends an entry to the last range, and moves that range's end past it.
func (b *Input) Add(e InputRecord) {
	last := b.Ranges[len(b.Ranges)-1]
	last.Until, last.Epoch, last.Count = e.Offset+1, e.Epoch, last.Count+1
	b.Records, b.Bytes = append(b.Records, e), b.Bytes+len(e.Key)+len(e.Value)
}

// after returns what follows the first n entries, which must not be all. The batch stays as it is.
func (b *Input) after(n int) *Input {
	rest := &Input{Ranges: b.Ranges, Records: b.Records[n:], Bytes: b.Bytes, Fetch: b.Fetch}
	for _, e := range b.Records[:n] {
		rest.Bytes -= len(e.Key) + len(e.Value)
	}
	within := uint32(n)
	for ; rest.Ranges[0].Count <= within; rest.Ranges = rest.Ranges[1:] {
		within -= rest.Ranges[0].Count
	}
	if r := rest.Ranges[0]; within > 0 {
		rest.Ranges = slices.Clone(rest.Ranges)
		rest.Ranges[0] = &flowv1.Range{Topic: r.Topic, Partition: r.Partition, From: b.Records[n-1].Offset + 1, Until: r.Until, Epoch: r.Epoch, Count: r.Count - within}
	}
	return rest
}

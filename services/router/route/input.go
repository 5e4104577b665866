package route

import (
	"slices"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Input is decompressed source records that are routed together.
type Input struct {
	// Ranges say how many of the records belong to each partition, in order.
	Ranges  []*flowv1.Range
	Records []InputRecord
	// Bytes is the size of all keys and values.
	Bytes int
	// Fetch, unless it is 0, is the same for all inputs that come from one fetch.
	// Those inputs share one reading of the table sets.
	Fetch uint64
}

// InputRecord is a record of an Input. A nil key or value is null, which differs from an empty one.
type InputRecord struct {
	Offset int64
	// Timestamp is in milliseconds. 0 stands for the present.
	Timestamp int64
	// Epoch is the epoch of the position just after the record.
	Epoch      int32
	Key, Value []byte
}

// RecordID identifies a source record.
type RecordID struct {
	Source mark.Partition
	Offset int64
}

// InputBytes is the recommended upper size of an input. Larger inputs cost less CPU. But they
// take more memory, and a worker's input and its writes no longer fit into the cache of the worker's CPU.
func (p *Plan) InputBytes() int {
	if slices.ContainsFunc(p.routes, func(r *route) bool { return r.each != nil || len(r.lookups) > 0 }) {
		return 256 << 10 // The outputs of such routes can be many times the size of the records.
	}
	return 640 << 10
}

// Add appends a record to the last range, and moves the end of that range past the record.
func (in *Input) Add(r InputRecord) {
	last := in.Ranges[len(in.Ranges)-1]
	last.Until, last.Epoch, last.Count = r.Offset+1, r.Epoch, last.Count+1
	in.Records, in.Bytes = append(in.Records, r), in.Bytes+len(r.Key)+len(r.Value)
}

// withoutFirst returns a new input without the first n records. At least one record must remain.
func (in *Input) withoutFirst(n int) *Input {
	rest := &Input{Ranges: in.Ranges, Records: in.Records[n:], Bytes: in.Bytes, Fetch: in.Fetch}
	for _, r := range in.Records[:n] {
		rest.Bytes -= len(r.Key) + len(r.Value)
	}
	skip := uint32(n)
	for ; rest.Ranges[0].Count <= skip; rest.Ranges = rest.Ranges[1:] {
		skip -= rest.Ranges[0].Count
	}
	if r := rest.Ranges[0]; skip > 0 {
		rest.Ranges = slices.Clone(rest.Ranges)
		rest.Ranges[0] = &flowv1.Range{Topic: r.Topic, Partition: r.Partition, From: in.Records[n-1].Offset + 1, Until: r.Until, Epoch: r.Epoch, Count: r.Count - skip}
	}
	return rest
}

// sourceRecord is a record of an input, with the range that gives its topic and partition.
type sourceRecord struct {
	*InputRecord
	inRange *flowv1.Range
}

func (r sourceRecord) id() RecordID {
	return RecordID{mark.Partition{Topic: r.inRange.Topic, Number: r.inRange.Partition}, r.Offset}
}

// timestampOrNow returns the record's Kafka timestamp, or the present time if the record has none.
func (r sourceRecord) timestampOrNow() int64 {
	if r.Timestamp > 0 {
		return r.Timestamp
	}
	return time.Now().UnixMilli()
}

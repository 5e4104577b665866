package route

import (
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// destination is a place that writes go to. Its message is shared by every batch, and never changed.
type destination struct {
	message *flowv1.Destination
	tally   *tally
	// index is its place in the destinations of the given pass.
	pass  uint64
	index uint32
}

func (s *Splitter) destination(key countKey, message *flowv1.Destination) *destination {
	s.cacheBytes += entryBytes
	message.Masked = s.table.source.masked && slices.ContainsFunc(s.table.routes, (*route).hasMasks)
	return &destination{message: message, tally: s.tally(key)}
}

// output gathers the writes of one pass over a batch.
type output struct {
	wire.Packer
	// pass numbers the passes from 1.
	pass uint64
	// offset and timestamp are those of the record in hand.
	offset, timestamp int64
	// recordStart is the size before the record in hand.
	recordStart int
	used        []*destination
	targets     []uint32
	offsets     []int64
	// Only Redis and OpenSearch need the records' timestamps.
	withTimestamps  bool
	baseTimestamp   int64
	timestampDeltas []int64
}

// restart begins a pass, with room for as many writes as the last one had.
func (o *output) restart(batch *Input) {
	o.pass++
	if o.Data == nil {
		o.Data = wire.Buffer(batch.Bytes)
	}
	if o.withTimestamps && len(batch.Records) > 0 {
		o.baseTimestamp = batch.Records[0].Timestamp
	}
	o.timestampDeltas = like(o.timestampDeltas)
	o.Data, o.used = o.Data[:0], o.used[:0]
	o.Lengths, o.targets, o.offsets = like(o.Lengths), like(o.targets), like(o.offsets)
}

func like[T any](last []T) []T { return make([]T, 0, len(last)+len(last)/8) }

// writeOverhead is about what a write takes beside its bytes.
const writeOverhead = 32

// size is about the memory that the pass's writes take.
func (o *output) size() int { return len(o.Data) + writeOverhead*len(o.targets) }

// ofRecord is the size of the writes of the record in hand.
func (o *output) ofRecord() int { return o.size() - o.recordStart }

// add appends a write. The values of its headers follow by Add.
func (o *output) add(to *destination, key, value []byte) {
	if to.pass != o.pass {
		to.pass, to.index = o.pass, uint32(len(o.used))
		o.used = append(o.used, to)
	}
	o.targets, o.offsets = append(o.targets, to.index), append(o.offsets, o.offset)
	if o.withTimestamps {
		o.timestampDeltas = append(o.timestampDeltas, o.timestamp-o.baseTimestamp)
	}
	o.Add(key)
	o.Add(value)
}

// A savepoint lets a route take back its writes when it fails halfway.
type savepoint struct{ data, lengths, writes, used int }

func (o *output) save() savepoint {
	return savepoint{len(o.Data), len(o.Lengths), len(o.targets), len(o.used)}
}

func (o *output) rollBack(to savepoint) {
	for _, d := range o.used[to.used:] {
		d.pass = 0
	}
	o.Data, o.Lengths, o.used = o.Data[:to.data], o.Lengths[:to.lengths], o.used[:to.used]
	o.targets, o.offsets = o.targets[:to.writes], o.offsets[:to.writes]
	if o.withTimestamps {
		o.timestampDeltas = o.timestampDeltas[:to.writes]
	}
}

// finish fills in the columns of writes, and gives up the data.
func (o *output) finish(writes *flowv1.Writes) []byte {
	writes.Destinations = make([]*flowv1.Destination, len(o.used))
	for i, d := range o.used {
		writes.Destinations[i] = d.message
	}
	writes.Targets, writes.Offsets, writes.Lengths = o.targets, o.offsets, o.Lengths
	writes.BaseTimestamp, writes.TimestampDeltas = o.baseTimestamp, o.timestampDeltas
	data := o.Data
	o.Data = nil
	return data
}

package route

import (
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// destination is where writes go: a topic, a key pattern, an index, or the dead letters of one failure.
type destination struct {
	// message is shared by all batches that use the destination, so it must never change.
	message *flowv1.Destination
	counter *counter
	// namespace is set for a store that has namespaces.
	namespace string
	// index is the destination's index in the batch of the pass with the number pass.
	pass  uint64
	index uint32
}

// newDestination completes the message for an output of a route. countName names the destination in the counts.
func (s *Splitter) newDestination(r *route, t *table, sinkName, countName string, message *flowv1.Destination) *destination {
	s.cacheBytes += cacheEntryBytes
	message.Route, message.Masked = r.Name, t.source.hasMasks && slices.ContainsFunc(t.routes, (*route).hasMasks)
	return &destination{message: message, counter: s.counterOf(countKey{outputCount, r.Name, sinkName, countName})}
}

// batchBuilder collects the writes of one pass, in the columns of flowv1.Writes.
type batchBuilder struct {
	wire.Packer
	pass         uint64
	destinations []*destination
	// targets holds, for each write, an index into destinations. offsets holds the offset of the write's record.
	targets []uint32
	offsets []int64
	// withTimestamps is set if a route writes to a store, because only stores need the records' timestamps.
	withTimestamps  bool
	baseTimestamp   int64
	timestampDeltas []int64

	// The offset and timestamp of the current record, and the builder's size before the record's writes.
	offset, timestamp int64
	sizeBeforeRecord  int
}

// start begins a pass. The last batch owns its columns, so start allocates new ones.
func (b *batchBuilder) start(input *Input, pass uint64) {
	b.pass = pass
	if b.Data == nil {
		b.Data = wire.Buffer(input.Bytes)
	}
	if b.withTimestamps && len(input.Records) > 0 {
		b.baseTimestamp = input.Records[0].Timestamp
	}
	b.Data, b.destinations = b.Data[:0], b.destinations[:0]
	b.Lengths, b.targets, b.offsets, b.timestampDeltas = newColumn(b.Lengths), newColumn(b.targets), newColumn(b.offsets), newColumn(b.timestampDeltas)
}

// newColumn returns an empty column with room for a few more entries than the last pass had.
func newColumn[T any](last []T) []T { return make([]T, 0, len(last)+len(last)/8) }

// startRecord sets the source record of the writes that follow.
func (b *batchBuilder) startRecord(r *InputRecord) {
	b.offset, b.timestamp, b.sizeBeforeRecord = r.Offset, r.Timestamp, b.size()
}

func (b *batchBuilder) writeCount() int { return len(b.targets) }

// writeOverhead is about the memory that a write takes beside its key and value.
const writeOverhead = 32

// size is about the memory that the writes take.
func (b *batchBuilder) size() int { return len(b.Data) + writeOverhead*len(b.targets) }

// recordSize is the size of the current record's writes.
func (b *batchBuilder) recordSize() int { return b.size() - b.sizeBeforeRecord }

// addWrite appends a write. The caller then appends the value of each of the destination's HeaderNames with Add.
func (b *batchBuilder) addWrite(to *destination, key, value []byte) {
	if to.pass != b.pass {
		to.pass, to.index = b.pass, uint32(len(b.destinations))
		b.destinations = append(b.destinations, to)
	}
	b.targets, b.offsets = append(b.targets, to.index), append(b.offsets, b.offset)
	if b.withTimestamps {
		b.timestampDeltas = append(b.timestampDeltas, b.timestamp-b.baseTimestamp)
	}
	b.Add(key)
	b.Add(value)
}

// savepoint holds the lengths of a batchBuilder's columns, so that a route which fails halfway can undo its writes.
type savepoint struct{ data, lengths, writes, destinations int }

func (b *batchBuilder) savepoint() savepoint {
	return savepoint{len(b.Data), len(b.Lengths), len(b.targets), len(b.destinations)}
}

func (b *batchBuilder) rollBack(to savepoint) {
	for _, d := range b.destinations[to.destinations:] {
		d.pass = 0
	}
	b.Data, b.Lengths, b.destinations = b.Data[:to.data], b.Lengths[:to.lengths], b.destinations[:to.destinations]
	b.targets, b.offsets = b.targets[:to.writes], b.offsets[:to.writes]
	if b.withTimestamps {
		b.timestampDeltas = b.timestampDeltas[:to.writes]
	}
}

// finish fills in the columns of writes, and returns the data. The caller then owns the columns and the data.
func (b *batchBuilder) finish(writes *flowv1.Writes) []byte {
	writes.Destinations = make([]*flowv1.Destination, len(b.destinations))
	for i, d := range b.destinations {
		writes.Destinations[i] = d.message
	}
	writes.Targets, writes.Offsets, writes.Lengths = b.targets, b.offsets, b.Lengths
	writes.BaseTimestamp, writes.TimestampDeltas = b.baseTimestamp, b.timestampDeltas
	// The batch may wait in queues that count only its length, so a mostly empty buffer stays here.
	if len(b.Data) < cap(b.Data)/4 {
		return append(wire.Buffer(len(b.Data)), b.Data...)
	}
	data := b.Data
	b.Data = nil
	return data
}

package sink

import (
	"iter"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// Batch is a batch of writes that has passed wire.CheckWrites.
type Batch struct {
	*flowv1.Writes
	Data []byte
	// Rejected holds a dead letter for each write that a sink refused, as yet without the original record.
	Rejected []deadletter.Letter
	// Pending holds the letters that an earlier stream left in a store, and that may not have reached Kafka.
	Pending []PendingLetter
	// Late holds letters that Kafka must get wherever its mark is, as yet without the original record.
	Late []deadletter.Letter
	// refused has the index of each write that Kafka refused.
	refused map[int]bool
	// unsettled holds a wait for each request in which a store is still writing the batch.
	unsettled []func() error
}

// ForOpenSearch says whether the batch has documents.
func (b *Batch) ForOpenSearch() bool {
	return slices.ContainsFunc(b.Destinations, func(d *flowv1.Destination) bool { return d.GetOpensearch() != nil })
}

// SettleWith makes Settle call wait, which may call Reject.
func (b *Batch) SettleWith(wait func() error) { b.unsettled = append(b.unsettled, wait) }

// Settle returns once every store that was given the batch holds it.
func (b *Batch) Settle() error {
	for _, wait := range b.unsettled {
		if err := wait(); err != nil {
			return err
		}
	}
	b.unsettled = nil
	return nil
}

// Write is one entry of a batch. Its bytes point into the batch's data.
type Write struct {
	// Source and Offset say which record it came from.
	Source mark.Partition
	Offset int64
	// Timestamp is that record's, in milliseconds, or 0 if unknown. Kafka's writes may lack it.
	Timestamp int64
	// Index is its place in the batch, and Target that of its Destination.
	Index       int
	Target      uint32
	Destination *flowv1.Destination
	Key, Value  []byte
	// HeaderValues yields a value for each of the destination's header names.
	HeaderValues wire.Cursor
}

// From yields the writes at or above their partitions' floors, or all for nil
// floors. It reuses the Write that it yields.
func (b *Batch) From(floors mark.Positions) iter.Seq[*Write] {
	return func(yield func(*Write) bool) {
		var w Write
		parts, next := wire.Cursor{Data: b.Data, Lengths: b.Lengths}, 0
		for _, r := range b.Ranges {
			w.Source = mark.PartitionOf(r)
			floor := floors[w.Source].Offset
			for end := next + int(r.Count); next < end; next++ {
				w.Index, w.Offset, w.Target = next, b.Offsets[next], b.Targets[next]
				w.Destination, w.Timestamp = b.Destinations[w.Target], wire.Timestamp(b.Writes, next)
				w.Key, w.Value = parts.Next(), parts.Next()
				w.HeaderValues = parts
				for range w.Destination.GetKafka().GetHeaderNames() {
					parts.Next()
				}
				if w.Offset >= floor && !yield(&w) {
					return
				}
			}
		}
	}
}

// Select yields the writes of several batches as From does, but only those to the wanted destinations.
func Select(batches []*Batch, floors mark.Positions, wanted func(*flowv1.Destination) bool) iter.Seq2[*Batch, *Write] {
	return func(yield func(*Batch, *Write) bool) {
		for _, b := range batches {
			if !slices.ContainsFunc(b.Destinations, wanted) {
				continue
			}
			for w := range b.From(floors) {
				if wanted(w.Destination) && !yield(b, w) {
					return
				}
			}
		}
	}
}

// Advance puts into moved each position that the batch takes past its floor.
func (b *Batch) Advance(floors, moved mark.Positions) {
	for _, r := range b.Ranges {
		if p := mark.PartitionOf(r); r.Until > floors[p].Offset {
			moved[p] = mark.Position{Timeline: floors[p].Timeline, Offset: r.Until, Epoch: mark.Epoch(r.Epoch)}
		}
	}
}

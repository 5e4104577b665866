package sink

import (
	"iter"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// Batch is a batch of writes on its way through the publisher. Its columns have passed wire.CheckWrites, or come from NewDirectBatch.
type Batch struct {
	*flowv1.Writes
	// Data holds the keys, values and header values of all writes, end to end.
	Data []byte

	// The dead letters in the next three fields do not have their source records yet. The Kafka sink fetches the records.

	// Rejected holds a letter for each write that a sink refused.
	Rejected []deadletter.Letter
	// Pending holds the letters that an earlier stream left in Redis's outbox, and that Kafka may not have.
	Pending []PendingLetter
	// Late holds the letters that Kafka must get even if Kafka's mark has passed their records.
	Late []deadletter.Letter

	// rejectedByKafka has the Index of each write that Kafka refused.
	rejectedByKafka map[int]bool
	// dropped has the offsets whose writes WritesFrom leaves out. See DropRejected.
	dropped map[int64]bool
	// waits has one function for each request in which a store is still writing the batch.
	waits []func() error
}

// AddWait makes AwaitStores call wait. The function may call Reject.
func (b *Batch) AddWait(wait func() error) { b.waits = append(b.waits, wait) }

// AwaitStores returns once every store that was given the batch holds the batch.
func (b *Batch) AwaitStores() error {
	for _, wait := range b.waits {
		if err := wait(); err != nil {
			return err
		}
	}
	b.waits = nil
	return nil
}

// Write is one entry of a batch. Its bytes point into the batch's Data.
type Write struct {
	// Source and Offset identify the source record that the write came from.
	Source mark.Partition
	Offset int64
	// Timestamp is the source record's, in milliseconds, or 0 if unknown. A write to Kafka may lack the timestamp.
	Timestamp int64
	// Index counts the batch's writes from 0.
	Index int
	// Target is the index of Destination in the batch's Destinations.
	Target      uint32
	Destination *flowv1.Destination
	// A nil Value removes the key from a store.
	Key, Value []byte
	// HeaderValues yields a value for each of the destination's header names.
	HeaderValues wire.Cursor
}

// WritesFrom yields the writes whose offsets are at or above the given marks. This is how a sink
// skips what it already has. With nil marks it yields all writes. It reuses the Write that it yields.
func (b *Batch) WritesFrom(marks mark.Positions) iter.Seq[*Write] {
	return func(yield func(*Write) bool) {
		var w Write
		parts, next := wire.Cursor{Data: b.Data, Lengths: b.Lengths}, 0
		for _, r := range b.Ranges {
			w.Source = mark.PartitionOf(r)
			first := marks[w.Source].Offset
			for end := next + int(r.Count); next < end; next++ {
				w.Index, w.Offset, w.Target = next, b.Offsets[next], b.Targets[next]
				w.Destination, w.Timestamp = b.Destinations[w.Target], wire.Timestamp(b.Writes, next)
				w.Key, w.Value = parts.Next(), parts.Next()
				w.HeaderValues = parts
				for range w.Destination.GetKafka().GetHeaderNames() {
					parts.Next()
				}
				if w.Offset >= first && (b.dropped == nil || !b.dropped[w.Offset]) && !yield(&w) {
					return
				}
			}
		}
	}
}

// SelectWrites yields the writes of several batches as WritesFrom does, but only the writes to the wanted destinations.
func SelectWrites(batches []*Batch, marks mark.Positions, wanted func(*flowv1.Destination) bool) iter.Seq2[*Batch, *Write] {
	return func(yield func(*Batch, *Write) bool) {
		for _, b := range batches {
			if !slices.ContainsFunc(b.Destinations, wanted) {
				continue
			}
			for w := range b.WritesFrom(marks) {
				if wanted(w.Destination) && !yield(b, w) {
					return
				}
			}
		}
	}
}

// AdvanceMarks adds to moved the new mark of each partition in which the batch ends beyond the current mark.
func (b *Batch) AdvanceMarks(current, moved mark.Positions) {
	for _, r := range b.Ranges {
		if p := mark.PartitionOf(r); r.Until > current[p].Offset {
			moved[p] = mark.Position{Timeline: current[p].Timeline, Offset: r.Until, Epoch: mark.Epoch(r.Epoch)}
		}
	}
}

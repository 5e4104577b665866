package sink

import (
	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// NewDirectBatch packs direct writes as a batch, so that the sinks handle the writes with the same code as a stream's writes.
//
// A group is some writes that succeed or are rejected together, such as the outputs of one
// dead letter. Direct writes have no source offset, so each write gets the index of its group as its Offset.
func NewDirectBatch(groups [][]*publisherv1.DirectWrite) *Batch {
	writes := &flowv1.Writes{}
	size, targets := 0, map[*flowv1.Destination]uint32{}
	for _, group := range groups {
		for _, w := range group {
			size += len(w.Key) + len(w.Value)
		}
	}
	parts := wire.Packer{Data: wire.Buffer(size)}
	var current *flowv1.Range
	for offset, group := range groups {
		for _, w := range group {
			if current == nil || current.Partition != w.Partition {
				current = &flowv1.Range{Partition: w.Partition}
				writes.Ranges = append(writes.Ranges, current)
			}
			current.Count++
			target, listed := targets[w.Destination]
			if !listed {
				target = uint32(len(writes.Destinations))
				targets[w.Destination], writes.Destinations = target, append(writes.Destinations, w.Destination)
			}
			writes.Targets = append(writes.Targets, target)
			writes.Offsets = append(writes.Offsets, int64(offset))
			writes.TimestampDeltas = append(writes.TimestampDeltas, w.Timestamp)
			parts.Add(w.Key)
			parts.Add(w.Value)
		}
	}
	writes.Lengths = parts.Lengths
	return &Batch{Writes: writes, Data: parts.Data}
}

// DropRejected hides, from the sinks that get a direct batch next, every group of which a write has been rejected.
func (b *Batch) DropRejected() {
	for _, l := range b.Rejected {
		if b.dropped == nil {
			b.dropped = map[int64]bool{}
		}
		b.dropped[l.Offset] = true
	}
}

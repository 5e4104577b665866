package route

import (
	"context"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// Record is a source record that comes outside a pipeline's stream, for example in a Send or a replay.
type Record struct {
	RecordID
	// Timestamp is in milliseconds. 0 stands for the present.
	Timestamp  int64
	Key, Value []byte
}

// RouteRecords routes records as one input. It calls visit with each write and with the
// index of the write's record. A write is valid only during the call.
func (s *Splitter) RouteRecords(ctx context.Context, records []Record, state State, visit func(record int, w Write)) error {
	// Each record gets a range of its own, so the index of a write's range is the index of its record.
	input := &Input{}
	for _, r := range records {
		input.Ranges = append(input.Ranges, &flowv1.Range{Topic: r.Source.Topic, Partition: r.Source.Number, From: r.Offset})
		input.Add(InputRecord{Offset: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value})
	}
	earlierRanges := 0
	return s.Split(ctx, input, state, func(batch Batch) error {
		defer wire.Release(batch.Data)
		i := 0
		for _, w := range Unpack(batch.Writes, batch.Data) {
			for batch.Ranges[i] != w.Range {
				i++
			}
			visit(earlierRanges+i, w)
		}
		earlierRanges += len(batch.Ranges)
		return nil
	})
}

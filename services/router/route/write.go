package route

import (
	"bytes"
	"iter"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/sinks"
)

// Write is one entry of a batch. It points into the batch.
type Write struct {
	Destination *flowv1.Destination
	// Range and Offset identify the source record.
	Range  *flowv1.Range
	Offset int64
	// Timestamp is the source record's timestamp, as wire.Timestamp gives it.
	Timestamp int64
	// parts reads the write's key, then its value, and then its header values.
	parts wire.Cursor
}

// Unpack iterates over the writes of a batch that a Splitter made, with their indexes.
func Unpack(writes *flowv1.Writes, data []byte) iter.Seq2[int, Write] {
	return func(yield func(int, Write) bool) {
		parts, i := wire.Cursor{Data: data, Lengths: writes.Lengths}, 0
		for _, r := range writes.Ranges {
			for range r.Count {
				to := writes.Destinations[writes.Targets[i]]
				if !yield(i, Write{to, r, writes.Offsets[i], wire.Timestamp(writes, i), parts}) {
					return
				}
				for range 2 + len(to.GetKafka().GetHeaderNames()) {
					parts.Next()
				}
				i++
			}
		}
	}
}

// Key returns the write's key, which points into the batch.
func (w Write) Key() []byte { return w.parts.Next() }

// Direct copies the write into a direct write, which does not point into the batch's data.
// The values of a Kafka record's headers become part of the direct write's destination.
func (w Write) Direct() *publisherv1.DirectWrite {
	direct := &publisherv1.DirectWrite{Destination: w.Destination, Partition: w.Range.Partition, Timestamp: w.Timestamp, Key: bytes.Clone(w.parts.Next()), Value: bytes.Clone(w.parts.Next())}
	if to := w.Destination.GetKafka(); len(to.GetHeaderNames()) > 0 {
		withHeaders := &flowv1.KafkaDestination{Topic: to.Topic, Headers: slices.Clone(to.Headers), Partitions: to.Partitions, Replicas: to.Replicas}
		for _, name := range to.HeaderNames {
			if value := w.parts.Next(); value != nil {
				withHeaders.Headers = append(withHeaders.Headers, &flowv1.Header{Name: name, Value: bytes.Clone(value)})
			}
		}
		direct.Destination = &flowv1.Destination{Route: w.Destination.Route, Sink: &flowv1.Destination_Kafka{Kafka: withHeaders}}
	}
	return direct
}

// Output copies the write into the message that explain and tap show.
func (w Write) Output() *routerv1.Output {
	out := &routerv1.Output{Key: nullableText(w.parts.Next()), Value: nullableText(w.parts.Next())}
	if store := sinks.StoreOf(w.Destination); store != nil {
		out.Sink = store.Name()
		store.FillOutput(out, w.Destination)
	}
	if to := w.Destination.GetKafka(); to != nil {
		out.Sink, out.Topic, out.Headers = mark.Kafka, to.Topic, map[string]string{}
		for _, h := range to.Headers {
			out.Headers[h.Name] = string(h.Value)
		}
		for _, name := range to.HeaderNames {
			if value := w.parts.Next(); value != nil {
				out.Headers[name] = string(value)
			}
		}
	}
	return out
}

func nullableText(part []byte) *string {
	if part == nil {
		return nil
	}
	return new(string(part))
}

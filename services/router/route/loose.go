package route

import (
	"bytes"
	"context"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// Record is a source record that comes outside a pipeline's stream.
type Record struct {
	Place
	// Timestamp is in milliseconds. 0 stands for the present.
	Timestamp  int64
	Key, Value []byte
}

// SplitLoose routes records as one batch. It calls take with each write and its record's index. A write is good only during the call.
func (s *Splitter) SplitLoose(ctx context.Context, records []Record, state State, take func(record int, w Write)) error {
	batch := &Batch{}
	for _, r := range records {
		batch.Ranges = append(batch.Ranges, &flowv1.Range{Topic: r.Source.Topic, Partition: r.Source.Number, From: r.Offset})
		batch.Add(Entry{r.Offset, r.Timestamp, r.Key, r.Value})
	}
	writes, data, err := s.Split(ctx, batch, state)
	if err != nil {
		return err
	}
	defer wire.Release(data)
	record := 0
	for _, w := range Unpack(writes, data) {
		for writes.Ranges[record] != w.Range {
			record++
		}
		take(record, w)
	}
	return nil
}

// Key returns the write's key, which points into the batch.
func (w Write) Key() []byte { return w.parts.Next() }

// Item copies a write, so that it stands alone.
func (w Write) Item() *publisherv1.Item {
	item := &publisherv1.Item{Destination: w.To, Partition: w.Range.Partition, Timestamp: w.Timestamp, Key: bytes.Clone(w.parts.Next()), Value: bytes.Clone(w.parts.Next())}
	if to := w.To.GetKafka(); len(to.GetHeaderNames()) > 0 {
		own := &flowv1.KafkaDestination{Topic: to.Topic, Headers: slices.Clone(to.Headers), Partitions: to.Partitions, Replicas: to.Replicas}
		for _, name := range to.HeaderNames {
			if value := w.parts.Next(); value != nil {
				own.Headers = append(own.Headers, &flowv1.Header{Name: name, Value: bytes.Clone(value)})
			}
		}
		item.Destination = &flowv1.Destination{Route: w.To.Route, Sink: &flowv1.Destination_Kafka{Kafka: own}}
	}
	return item
}

// Part is an output, or a route's failure, with the row of its record that it came from.
type Part struct {
	Row   int
	Route string
	// Exactly one of these is set.
	Item    *publisherv1.Item
	Failure *flowv1.DeadLetter
}

// Dissect routes one record, and returns its outputs in order and then its
// failures. A record that cannot be read has one failure, with no route.
func (p *Plan) Dissect(ctx context.Context, record Record, state State) (parts []Part, err error) {
	s := p.NewSplitter(&Stats{})
	s.trace = &trace{}
	err = s.SplitLoose(ctx, []Record{record}, state, func(_ int, w Write) {
		if letter := w.To.GetDeadLetter(); letter == nil {
			parts = append(parts, Part{Row: s.trace.rowOf[len(parts)], Route: w.To.Route, Item: w.Item()})
		} else if w.To.Route == "" {
			parts = append(parts, Part{Failure: letter})
		}
	})
	for row, explained := range s.trace.rows {
		for _, r := range explained.Routes {
			if r.Verdict == routerv1.Verdict_VERDICT_DEAD_LETTER {
				parts = append(parts, Part{Row: row, Route: r.Route, Failure: &flowv1.DeadLetter{Reason: r.Reason, Detail: r.Detail}})
			}
		}
	}
	return parts, err
}

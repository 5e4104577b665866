package kafkasink

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// output is a Kafka destination, made ready.
type output struct {
	topic       *topic
	headers     []kgo.RecordHeader
	headerNames []string
}

// maxOutputs bounds those that are kept, as topics named by rows can make them without end.
const maxOutputs = 1 << 14

// outputs keeps them by address: a stream gives the same message each time that it uses a destination.
type outputs struct {
	known map[*flowv1.KafkaDestination]*output
	batch []*output
}

// outputsOf returns an output for each destination that is Kafka's, and nil for the others. The list is good until the next call.
func (s *Sink) outputsOf(ctx context.Context, destinations []*flowv1.Destination) ([]*output, error) {
	o := &s.outputs
	if o.known == nil || len(o.known) > maxOutputs {
		o.known = map[*flowv1.KafkaDestination]*output{}
	}
	var fresh []*flowv1.KafkaDestination
	o.batch = o.batch[:0]
	for _, d := range destinations {
		to := d.GetKafka()
		out := o.known[to]
		if to != nil && out == nil {
			out = newOutput(to)
			o.known[to], fresh = out, append(fresh, to)
		}
		o.batch = append(o.batch, out)
	}
	if err := s.prepareTopics(ctx, fresh); err != nil {
		return nil, err
	}
	for _, to := range fresh {
		o.known[to].topic = s.topics.get(to.Topic)
	}
	return o.batch, s.checkFound(ctx)
}

// prepareTopics commits the batches before this one if it must create topics, which can take longer than a transaction may.
func (s *Sink) prepareTopics(ctx context.Context, destinations []*flowv1.KafkaDestination) error {
	missing, err := s.topics.findMissing(ctx, destinations)
	if err != nil || len(missing) == 0 {
		return err
	}
	if s.producer != nil {
		if err := s.Commit(ctx); err != nil {
			return err
		}
	}
	return s.topics.createAll(ctx, missing)
}

func newOutput(to *flowv1.KafkaDestination) *output {
	out := &output{headerNames: to.HeaderNames}
	for _, h := range to.Headers {
		out.headers = append(out.headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
	}
	return out
}

func (o *output) record(w *sink.Write) kgo.Record {
	headers := o.headers
	if len(o.headerNames) > 0 {
		headers = append(make([]kgo.RecordHeader, 0, len(headers)+len(o.headerNames)), headers...)
		for _, name := range o.headerNames {
			if value := w.HeaderValues.Next(); value != nil {
				headers = append(headers, kgo.RecordHeader{Key: name, Value: value})
			}
		}
	}
	// The partitioner reads Partition as the source's.
	return kgo.Record{Topic: o.topic.name, Partition: w.Source.Number, Key: w.Key, Value: w.Value, Headers: headers}
}

package kafkasink

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// output is a Kafka destination, with its topic's limits and with its fixed headers in the client's form.
type output struct {
	topic   *topicInfo
	headers []kgo.RecordHeader
	// headerNames are the headers whose values come with each write.
	headerNames []string
}

// maxCachedOutputs bounds an outputCache, because a topic template that uses a row's values can give any number of destinations.
const maxCachedOutputs = 1 << 14

// outputCache finds an output by the address of its destination. That works because
// a stream's decoder returns the same message each time that the stream uses a destination.
type outputCache struct {
	known map[*flowv1.KafkaDestination]*output
	// result is the reused result of outputsOf.
	result []*output
}

// outputsOf returns one entry for each destination: an output for a Kafka topic, and nil for any other destination. The result is valid until the next call.
// It calls prepare with the destinations that are not in the cache, and prepare must put their topics in the topic cache.
func (p *producer) outputsOf(ctx context.Context, destinations []*flowv1.Destination, prepare func(context.Context, ...*flowv1.KafkaDestination) error) ([]*output, error) {
	cache := &p.outputs
	if cache.known == nil || len(cache.known) > maxCachedOutputs {
		cache.known = map[*flowv1.KafkaDestination]*output{}
	}
	var added []*flowv1.KafkaDestination
	cache.result = cache.result[:0]
	for _, d := range destinations {
		to := d.GetKafka()
		out := cache.known[to]
		if to != nil && out == nil {
			out = newOutput(to)
			cache.known[to], added = out, append(added, to)
		}
		cache.result = append(cache.result, out)
	}
	if err := prepare(ctx, added...); err != nil {
		return nil, err
	}
	for _, to := range added {
		cache.known[to].topic = p.topics.get(to.Topic)
	}
	return cache.result, nil
}

func newOutput(to *flowv1.KafkaDestination) *output {
	out := &output{headerNames: to.HeaderNames}
	for _, h := range to.Headers {
		out.headers = append(out.headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
	}
	return out
}

// buildRecord converts a write to a record. If the topic would refuse the record, buildRecord rejects the write and returns false.
func (o *output) buildRecord(record *kgo.Record, b *sink.Batch, w *sink.Write) bool {
	headers := o.headers
	if len(o.headerNames) > 0 {
		headers = append(make([]kgo.RecordHeader, 0, len(headers)+len(o.headerNames)), headers...)
		for _, name := range o.headerNames {
			if value := w.HeaderValues.Next(); value != nil {
				headers = append(headers, kgo.RecordHeader{Key: name, Value: value})
			}
		}
	}
	// Partition is the source's partition here. The partitioner replaces the number.
	*record = kgo.Record{Topic: o.topic.name, Partition: w.Source.Number, Key: w.Key, Value: w.Value, Headers: headers}
	reason, detail := o.topic.rejectionReason(record)
	if reason != "" {
		b.Reject(w, reason, detail)
	}
	return reason == ""
}

package kafkasink

import (
	"context"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// output is a Kafka destination, with its topic's limits and with its fixed headers already encoded.
type output struct {
	topic   *topicInfo
	headers recordbatch.Headers
	// headerBytes is what the fixed headers add to recordSize.
	headerBytes int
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
func (cache *outputCache) outputsOf(ctx context.Context, topics *topicCache, destinations []*flowv1.Destination, prepare func(context.Context, ...*flowv1.KafkaDestination) error) ([]*output, error) {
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
		cache.known[to].topic = topics.get(to.Topic)
	}
	return cache.result, nil
}

func newOutput(to *flowv1.KafkaDestination) *output {
	out := &output{headerNames: to.HeaderNames}
	for _, h := range to.Headers {
		// A fixed header is never null, but protobuf decodes an empty value as nil.
		out.headers.Add(h.Name, append([]byte{}, h.Value...))
		out.headerBytes += headerSize(h.Name, h.Value)
	}
	return out
}

// check rejects a write that the topic would refuse. For any other write it returns the record's headers, which may be built in scratch.
func (o *output) check(b *sink.Batch, w *sink.Write, scratch *recordbatch.Headers) (headers *recordbatch.Headers, accepted bool) {
	headers, size := &o.headers, recordBatchOverhead+len(w.Key)+len(w.Value)+o.headerBytes
	if len(o.headerNames) > 0 {
		scratch.Set(headers)
		headers = scratch
		for _, name := range o.headerNames {
			if value := w.HeaderValues.Next(); value != nil {
				headers.Add(name, value)
				size += headerSize(name, value)
			}
		}
	}
	reason, detail := o.topic.rejectionReason(w.Key, size)
	if reason != "" {
		b.Reject(w, reason, detail)
	}
	return headers, reason == ""
}

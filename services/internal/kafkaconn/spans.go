package kafkaconn

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Span is the offsets [From, Until) of a partition.
type Span struct {
	mark.Partition
	From, Until int64
}

// pollRecords is the most records that Read passes to one call of handle.
const pollRecords = 500

// ReadSpans passes the spans' committed records to handle, in offset order within each partition. If it cannot
// read a record, it fails; it never skips one.
func ReadSpans(ctx context.Context, cfg *config.Config, spans []Span, handle func([]*kgo.Record) error) error {
	starts, ends := map[mark.Partition]int64{}, map[mark.Partition]int64{}
	for _, s := range spans {
		if s.From < s.Until {
			starts[s.Partition], ends[s.Partition] = s.From, s.Until
		}
	}
	if len(ends) == 0 {
		return nil
	}
	client, err := openReader(cfg, starts)
	if err != nil {
		return err
	}
	defer client.Close()
	// An open transaction blocks a read_committed reader, at worst until the transaction times out.
	timeout := 3 * cfg.Kafka.SessionTimeout.AsDuration()
	for len(ends) > 0 {
		waiting, cancel := context.WithTimeout(ctx, timeout)
		fetches := Poll(waiting, client, pollRecords)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("reading %s from Kafka: %w", topicNames(maps.Keys(starts)), err)
		}
		var records []*kgo.Record
		for r := range fetches.RecordsAll() {
			p := mark.Partition{Topic: r.Topic, Number: r.Partition}
			end, open := ends[p]
			if r.Offset < end && !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if open && r.Offset+1 >= end {
				delete(ends, p)
				client.PauseFetchPartitions(map[string][]int32{p.Topic: {p.Number}})
			}
		}
		if err := handle(records); err != nil {
			return err
		}
	}
	return nil
}

// ReadSpansEach is like Read, but calls handle once for each record.
func ReadSpansEach(ctx context.Context, cfg *config.Config, spans []Span, handle func(*kgo.Record) error) error {
	return ReadSpans(ctx, cfg, spans, func(records []*kgo.Record) error {
		for _, r := range records {
			if err := handle(r); err != nil {
				return err
			}
		}
		return nil
	})
}

// RetainedSpans returns a topic's id and a span for each partition, in the order of the partition numbers. A span
// runs from the oldest retained offset to the offset that listEnds gives. A topic that does not exist has no
// spans.
func RetainedSpans(ctx context.Context, admin *kadm.Client, topic string, listEnds Lister) (id [16]byte, spans []Span, err error) {
	topics, err := admin.ListTopics(ctx, topic)
	if err == nil {
		err = topics[topic].Err
	}
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return id, nil, nil
	} else if err != nil {
		return id, nil, fmt.Errorf("describing Kafka topic %s: %w", topic, err)
	}
	partitions := make([]mark.Partition, len(topics[topic].Partitions))
	for i := range partitions {
		partitions[i] = mark.Partition{Topic: topic, Number: int32(i)}
	}
	starts, err := ListOffsets(ctx, admin.ListStartOffsets, partitions)
	if err != nil {
		return id, nil, err
	}
	ends, err := ListOffsets(ctx, listEnds, partitions)
	for _, p := range partitions {
		spans = append(spans, Span{p, starts[p], ends[p]})
	}
	return topics[topic].ID, spans, err
}

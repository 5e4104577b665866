package kafkaconn

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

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

// pollRecords is the most records that Read hands on at a time.
const pollRecords = 500

// Read hands on the spans' committed records, each partition's in order. It fails rather than skip any.
func Read(ctx context.Context, cfg *config.Config, spans []Span, take func([]*kgo.Record) error) error {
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
	// An open transaction holds a reader up, until it times out at the latest.
	patience := 3 * cfg.Kafka.SessionTimeout.AsDuration()
	for len(ends) > 0 {
		waiting, cancel := context.WithTimeout(ctx, patience)
		fetches := client.PollRecords(waiting, pollRecords)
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
		if err := take(records); err != nil {
			return err
		}
	}
	return nil
}

// openReader returns a client that reads each partition's committed records from the given offset on.
func openReader(cfg *config.Config, starts map[mark.Partition]int64) (*kgo.Client, error) {
	from := kgo.ConsumePartitions(byTopic(starts, kgo.NewOffset().At))
	return Open(cfg, append(SourceOptions(), from, kgo.FetchMaxWait(100*time.Millisecond))...)
}

// byTopic gives offsets the form in which franz-go takes them.
func byTopic[T any](offsets map[mark.Partition]int64, convert func(int64) T) map[string]map[int32]T {
	topics := map[string]map[int32]T{}
	for p, offset := range offsets {
		if topics[p.Topic] == nil {
			topics[p.Topic] = map[int32]T{}
		}
		topics[p.Topic][p.Number] = convert(offset)
	}
	return topics
}

func topicNames(partitions iter.Seq[mark.Partition]) string {
	return strings.Join(Topics(slices.Collect(partitions)), ", ")
}

// ReadEach is Read, a record at a time.
func ReadEach(ctx context.Context, cfg *config.Config, spans []Span, take func(*kgo.Record) error) error {
	return Read(ctx, cfg, spans, func(records []*kgo.Record) error {
		for _, r := range records {
			if err := take(r); err != nil {
				return err
			}
		}
		return nil
	})
}

// Spans returns a topic's id and, by partition, what it retains up to the offsets
// that listEnds gives. A topic that doesn't exist has none.
func Spans(ctx context.Context, admin *kadm.Client, topic string, listEnds Lister) (id [16]byte, spans []Span, err error) {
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

package keeper

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// offsetRange is the range of offsets that Kafka retains of one partition.
type offsetRange struct {
	topicID string
	// A read_committed reader gets the offsets [earliest, end).
	earliest, end int64
	// err is set if Kafka did not give the offsets.
	err error
}

var errNoKafka = rpc.Errorf(codes.FailedPrecondition, "NO_KAFKA", "this needs Kafka, and the keeper's file has no kafka.brokers")

// describeTopics returns Kafka's metadata of the given topics, which must all exist. If topics is
// empty, it describes the group's topics, and leaves out any that do not exist.
func (s *service) describeTopics(ctx context.Context, group string, topics []string) (kadm.TopicDetails, error) {
	if s.kafka == nil {
		return nil, errNoKafka
	}
	names := topics
	if len(topics) == 0 {
		if s.isPipeline(group) {
			return kafkaconn.SourceTopics(ctx, s.kafka, s.cfg)
		}
		var err error
		if names, err = s.knownTopics(ctx, group); err != nil || len(names) == 0 {
			return nil, err
		}
	}
	details, err := kadm.NewClient(s.kafka).ListTopics(ctx, names...)
	if err != nil {
		return nil, fmt.Errorf("describing topics in Kafka: %w", err)
	}
	for _, name := range names {
		switch topic, found := details[name]; {
		case found && topic.Err == nil:
		case found && !errors.Is(topic.Err, kerr.UnknownTopicOrPartition):
			return nil, fmt.Errorf("describing Kafka topic %s: %w", name, topic.Err)
		case len(topics) > 0:
			return nil, rpc.Errorf(codes.NotFound, "UNKNOWN_TOPIC", "Kafka has no topic %s", name)
		default:
			delete(details, name)
		}
	}
	return details, nil
}

// offsetRanges asks Kafka for the retained range of every partition of the topics.
func (s *service) offsetRanges(ctx context.Context, topics kadm.TopicDetails) map[mark.Partition]offsetRange {
	ranges := map[mark.Partition]offsetRange{}
	if len(topics) == 0 {
		return ranges // A request without topic names would list all topics.
	}
	admin := kadm.NewClient(s.kafka)
	starts, startErr := admin.ListStartOffsets(ctx, topics.Names()...)
	ends, endErr := admin.ListCommittedOffsets(ctx, topics.Names()...)
	topics.EachPartition(func(detail kadm.PartitionDetail) {
		p, id := mark.Partition{Topic: detail.Topic, Number: detail.Partition}, topics[detail.Topic].ID
		retained := offsetRange{topicID: hex.EncodeToString(id[:])}
		if retained.earliest, retained.err = kafkaconn.OffsetFromList(starts, startErr, p); retained.err == nil {
			retained.end, retained.err = kafkaconn.OffsetFromList(ends, endErr, p)
		}
		ranges[p] = retained
	})
	return ranges
}

func sortedPartitions[V any](byPartition map[mark.Partition]V) []mark.Partition {
	return slices.SortedFunc(maps.Keys(byPartition), mark.Compare)
}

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

// span is what Kafka holds of one partition.
type span struct {
	topicID string
	// A read_committed reader gets the offsets [earliest, end).
	earliest, end int64
	// err says why they are not known.
	err error
}

var errNoKafka = rpc.Errorf(codes.FailedPrecondition, "NO_KAFKA", "this needs Kafka, and the keeper's file has no kafka.brokers")

// groupTopics describes the given topics, which must exist, or else those of the group's that do.
func (s *service) groupTopics(ctx context.Context, group string, topics []string) (kadm.TopicDetails, error) {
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

// spans asks Kafka about every partition of some topics.
func (s *service) spans(ctx context.Context, topics kadm.TopicDetails) map[mark.Partition]span {
	spans := map[mark.Partition]span{}
	if len(topics) == 0 {
		return spans // To name none would ask for all.
	}
	admin := kadm.NewClient(s.kafka)
	starts, startErr := admin.ListStartOffsets(ctx, topics.Names()...)
	ends, endErr := admin.ListCommittedOffsets(ctx, topics.Names()...)
	topics.EachPartition(func(detail kadm.PartitionDetail) {
		p, id := mark.Partition{Topic: detail.Topic, Number: detail.Partition}, topics[detail.Topic].ID
		sp := span{topicID: hex.EncodeToString(id[:])}
		if sp.earliest, sp.err = kafkaconn.ListedOffsets(starts, startErr, p); sp.err == nil {
			sp.end, sp.err = kafkaconn.ListedOffsets(ends, endErr, p)
		}
		spans[p] = sp
	})
	return spans
}

func sorted[V any](byPartition map[mark.Partition]V) []mark.Partition {
	return slices.SortedFunc(maps.Keys(byPartition), mark.Compare)
}

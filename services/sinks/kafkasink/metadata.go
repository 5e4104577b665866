package kafkasink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// metadataMaxAge is how soon a producer notices that an output topic has got more partitions. It notices a new leader at once, by the old leader's refusal.
const metadataMaxAge = time.Minute

// topicMetadata is never changed. A lookup replaces it as a whole.
type topicMetadata struct {
	// leaders has the broker that leads each partition, or -1. It is never empty, and never gets shorter.
	leaders []int32
	readAt  time.Time
	// id is all zeros if the brokers have no topic ids.
	id [16]byte
}

// errTopicRecreated ends the producer, because the new topic may have other partitions and settings, and knows nothing of the producer.
var errTopicRecreated = errors.New("the topic was deleted and created again")

// refreshMetadata looks up the leaders of the topics whose metadata is missing or older than maxAge.
func refreshMetadata(ctx context.Context, client *kgo.Client, topics []*topicInfo, maxAge time.Duration) error {
	req, outdated, now := kmsg.NewPtrMetadataRequest(), map[string]*topicInfo{}, time.Now()
	for _, t := range topics {
		if known := t.metadata.Load(); (known == nil || now.Sub(known.readAt) >= maxAge) && outdated[t.name] == nil {
			outdated[t.name], req.Topics = t, append(req.Topics, kmsg.MetadataRequestTopic{Topic: &t.name})
		}
	}
	if len(outdated) == 0 {
		return nil
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return fmt.Errorf("finding the leaders of output topics in Kafka: %w", err)
	}
	cause := error(kerr.UnknownTopicOrPartition)
	for _, described := range resp.Topics {
		if refusal := kerr.ErrorForCode(described.ErrorCode); refusal != nil {
			cause = refusal
		} else if described.Topic != nil && outdated[*described.Topic] != nil && len(described.Partitions) > 0 {
			if err := outdated[*described.Topic].update(described, now); err != nil {
				return err
			}
			delete(outdated, *described.Topic)
		}
	}
	for name := range outdated {
		return fmt.Errorf("finding the leaders of Kafka topic %s: %w", name, cause)
	}
	return nil
}

// update keeps the known number of partitions if a broker with stale metadata lists fewer. Otherwise a key could go back to an earlier partition.
func (t *topicInfo) update(described kmsg.MetadataResponseTopic, now time.Time) error {
	count := len(described.Partitions)
	if known := t.metadata.Load(); known != nil {
		if known.id != [16]byte{} && known.id != described.TopicID {
			return fmt.Errorf("producing to Kafka topic %s: %w", t.name, errTopicRecreated)
		}
		count = max(count, len(known.leaders))
	}
	leaders := slices.Repeat([]int32{-1}, count)
	for _, p := range described.Partitions {
		if p.Partition >= 0 && int(p.Partition) < count {
			leaders[p.Partition] = p.Leader
		}
	}
	t.metadata.Store(&topicMetadata{leaders, now, described.TopicID})
	return nil
}

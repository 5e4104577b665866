package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

// maxPartitionsPerRequest limits the partitions that one CreateTopics request creates. A KRaft controller refuses a request for more
// than 10,000 topics and partitions. The limit is far lower, because a much smaller request can already keep a broker busy until the deadline.
const maxPartitionsPerRequest = 250

// brokerDefault lets the broker choose a new topic's number of partitions or replicas.
const brokerDefault = -1

// createAll creates the missing topics, a limited number in each request. Each request has its own deadline.
// If a request fails, the topics of the earlier requests remain, so the next stream creates only the rest.
func (ts *topicCache) createAll(ctx context.Context, missing wantedTopics) error {
	for names := slices.Sorted(maps.Keys(missing)); len(names) > 0; {
		requested, partitions := wantedTopics{}, 0
		for ; len(names) > 0; names = names[1:] {
			d := missing[names[0]]
			// While the broker's default number of partitions is unknown, a topic that uses
			// the default gets a request of its own. The response then shows the default.
			partitions += int(cmp.Or(ts.partitionCount(d), ts.defaultPartitions, maxPartitionsPerRequest))
			if partitions > maxPartitionsPerRequest && len(requested) > 0 {
				break
			}
			requested[d.Topic] = d
		}
		if err := ts.createAndAwait(ctx, requested); err != nil {
			return err
		}
	}
	return nil
}

// partitionCount returns the configured number of partitions for a new topic, or 0 if the broker chooses the number.
func (ts *topicCache) partitionCount(d *flowv1.KafkaDestination) int32 {
	return cmp.Or(d.Partitions, int32(ts.cfg.Kafka.Partitions))
}

// createAndAwait creates the wanted topics, and returns once all of them are in the cache. A broker may need a moment to learn of a new topic.
func (ts *topicCache) createAndAwait(ctx context.Context, wanted wantedTopics) error {
	ctx, cancel := context.WithTimeout(ctx, ts.cfg.Kafka.SessionTimeout.AsDuration())
	defer cancel()
	created := map[string]bool{}
	return kafkaconn.Retry(ctx, func() error {
		if err := ts.requestCreation(ctx, wanted, created); err != nil || len(wanted) == 0 {
			return err
		}
		if err := ts.loadSettings(ctx, wanted, created); err != nil || len(wanted) == 0 {
			return err
		}
		return fmt.Errorf("waiting for %d new topics in Kafka: %w", len(wanted), kerr.UnknownTopicOrPartition)
	})
}

// requestCreation sends one CreateTopics request for the wanted topics that are not in created, and adds the new topics to created.
// If Kafka refuses a topic's name, the topic is cached with that problem and removed from wanted.
func (ts *topicCache) requestCreation(ctx context.Context, wanted wantedTopics, created map[string]bool) error {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.TimeoutMillis = int32(kafkaconn.RequestTimeout.Milliseconds())
	for name, d := range wanted {
		if created[name] {
			continue
		}
		t := kmsg.CreateTopicsRequestTopic{
			Topic:             name,
			NumPartitions:     cmp.Or(ts.partitionCount(d), brokerDefault),
			ReplicationFactor: int16(cmp.Or(d.Replicas, int32(ts.cfg.Kafka.Replicas), brokerDefault)),
		}
		for setting, value := range ts.ownTopicSettings(name) {
			t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting, Value: &value})
		}
		req.Topics = append(req.Topics, t)
	}
	if len(req.Topics) == 0 {
		return nil
	}
	resp, err := req.RequestWith(ctx, ts.admin)
	if err != nil {
		return fmt.Errorf("creating Kafka topics: %w", err)
	}
	var firstErr error
	for _, t := range resp.Topics {
		err, message := kerr.ErrorForCode(t.ErrorCode), *cmp.Or(t.ErrorMessage, new(""))
		switch {
		case errors.Is(err, kerr.InvalidTopicException): // For example, Kafka refuses a.b if a_b exists.
			ts.known[t.Topic] = &topicInfo{nameProblem: "Kafka refuses the topic's name: " + message}
			delete(wanted, t.Topic)
		case err == nil:
			created[t.Topic] = true
			if d := wanted[t.Topic]; d != nil && ts.partitionCount(d) == 0 {
				ts.defaultPartitions = max(t.NumPartitions, 0)
			}
		case !errors.Is(err, kerr.TopicAlreadyExists):
			firstErr = cmp.Or(firstErr, fmt.Errorf("creating Kafka topic %s: %w %s", t.Topic, err, message))
		}
	}
	return firstErr
}

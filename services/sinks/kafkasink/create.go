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

// chunkPartitions bounds the partitions that one request creates. A KRaft controller refuses a request
// for more than 10,000 topics and partitions. Far fewer keep a broker busy for a whole deadline.
const chunkPartitions = 250

// brokerDefault leaves a new topic's partitions or replicas to the broker.
const brokerDefault = -1

// createAll creates topics in chunks, each with a deadline of its own. If a chunk fails, the next stream goes on from there.
func (ts *topics) createAll(ctx context.Context, missing wantedTopics) error {
	for names := slices.Sorted(maps.Keys(missing)); len(names) > 0; {
		chunk, total := wantedTopics{}, 0
		for ; len(names) > 0; names = names[1:] {
			d := missing[names[0]]
			// A topic of unknown size goes alone, and the answer shows the broker's default.
			total += int(cmp.Or(ts.partitionsOf(d), ts.defaultPartitions, chunkPartitions))
			if total > chunkPartitions && len(chunk) > 0 {
				break
			}
			chunk[d.Topic] = d
		}
		if err := ts.createChunk(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

// partitionsOf returns 0 where the broker decides.
func (ts *topics) partitionsOf(d *flowv1.KafkaDestination) int32 {
	return cmp.Or(d.Partitions, int32(ts.cfg.Kafka.Partitions))
}

// createChunk returns once get works for the topics.
func (ts *topics) createChunk(ctx context.Context, wanted wantedTopics) error {
	ctx, cancel := context.WithTimeout(ctx, ts.cfg.Kafka.SessionTimeout.AsDuration())
	defer cancel()
	created := map[string]bool{}
	return kafkaconn.Retry(ctx, func() error {
		if err := ts.create(ctx, wanted, created); err != nil || len(wanted) == 0 {
			return err
		}
		if err := ts.describe(ctx, wanted, created); err != nil || len(wanted) == 0 {
			return err
		}
		return fmt.Errorf("waiting for %d new topics in Kafka: %w", len(wanted), kerr.UnknownTopicOrPartition)
	})
}

// create creates the wanted topics that it has not created yet, and takes out those whose names Kafka refuses.
func (ts *topics) create(ctx context.Context, wanted wantedTopics, created map[string]bool) error {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.TimeoutMillis = int32(kafkaconn.RequestTimeout.Milliseconds())
	for name, d := range wanted {
		if created[name] {
			continue
		}
		t := kmsg.CreateTopicsRequestTopic{
			Topic:             name,
			NumPartitions:     cmp.Or(ts.partitionsOf(d), brokerDefault),
			ReplicationFactor: int16(cmp.Or(d.Replicas, int32(ts.cfg.Kafka.Replicas), brokerDefault)),
		}
		for setting, value := range ts.ownSettings(name) {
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
	var refusal error
	for _, t := range resp.Topics {
		err, why := kerr.ErrorForCode(t.ErrorCode), *cmp.Or(t.ErrorMessage, new(""))
		switch {
		case errors.Is(err, kerr.InvalidTopicException): // Such as a.b, where a_b exists.
			ts.known.Store(t.Topic, &topic{illegal: "Kafka refuses the topic's name: " + why})
			delete(wanted, t.Topic)
		case err == nil:
			created[t.Topic] = true
			if d := wanted[t.Topic]; d != nil && ts.partitionsOf(d) == 0 {
				ts.defaultPartitions = max(t.NumPartitions, 0)
			}
		case !errors.Is(err, kerr.TopicAlreadyExists):
			refusal = cmp.Or(refusal, fmt.Errorf("creating Kafka topic %s: %w %s", t.Topic, err, why))
		}
	}
	return refusal
}

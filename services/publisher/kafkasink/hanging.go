package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// A coordinator skips the marker of a partition that has no leader, and counts
// the transaction as ended. The producer's next marker there would then decide
// it, and a commit would publish records that were aborted.
const hangingMend = `see "Hanging transactions" in the runbook, and run: kafka-transactions.sh find-hanging`

// checkHanging fails if a topic that the stream is about to use for the first
// time has an open transaction of its producer, all of whose transactions have ended.
func (s *Sink) checkHanging(ctx context.Context) error {
	names := s.topics.found
	if len(names) == 0 {
		return nil
	}
	s.topics.found = nil
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	own, _, err := s.client.ProducerID(ctx)
	if err != nil {
		return err
	}
	return kafkaconn.Retry(ctx, func() error {
		resp, err := describeProducers(ctx, s.topics.admin, names)
		if err != nil {
			return errCannotLook(err)
		}
		return findHanging(resp, own)
	})
}

func errCannotLook(cause error) error {
	return fmt.Errorf("looking for hanging transactions in Kafka: %w", cause)
}

// describeProducers asks by itself, as kadm gives up on all topics at one that it may not read.
func describeProducers(ctx context.Context, client *kgo.Client, names []string) (*kmsg.DescribeProducersResponse, error) {
	topics, err := kadm.NewClient(client).ListTopicsWithInternal(ctx, names...)
	if err = cmp.Or(err, topics.Error()); err != nil {
		return nil, err
	}
	req := kmsg.NewPtrDescribeProducersRequest()
	for name, topic := range topics {
		req.Topics = append(req.Topics, kmsg.DescribeProducersRequestTopic{Topic: name, Partitions: topic.Partitions.Numbers()})
	}
	return req.RequestWith(ctx, client)
}

// findHanging reports an open transaction of the producer, or else a partition that gave no answer.
func findHanging(resp *kmsg.DescribeProducersResponse, own int64) (unanswered error) {
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			// To ask takes the right to read the topic, which a writer need not have.
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil && !errors.Is(err, kerr.TopicAuthorizationFailed) {
				unanswered = errCannotLook(err)
			}
			for _, producer := range p.ActiveProducers {
				if producer.ProducerID == own && producer.CurrentTxnStartOffset >= 0 {
					return rpc.Errorf(codes.FailedPrecondition, "HANGING_TRANSACTION",
						"Kafka left a transaction hanging in %s/%d from offset %d; %s", topic.Topic, p.Partition, producer.CurrentTxnStartOffset, hangingMend)
				}
			}
		}
	}
	return unanswered
}

// explainUnstable names the one cause of pending offsets that waiting doesn't mend.
func explainUnstable(err error) error {
	if errors.Is(err, kerr.UnstableOffsetCommit) {
		return fmt.Errorf("%w If this lasts, Kafka left a transaction hanging in __consumer_offsets; %s", err, hangingMend)
	}
	return err
}

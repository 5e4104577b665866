package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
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
	var partitions []kadm.DescribedProducersPartition
	err = kafkaconn.Retry(ctx, func() error {
		wanted := kadm.TopicsSet{}
		for _, name := range names {
			wanted.Add(name)
		}
		described, err := kadm.NewClient(s.topics.admin).DescribeProducers(ctx, wanted)
		partitions = described.SortedPartitions()
		for _, p := range partitions {
			err = cmp.Or(err, p.Err)
		}
		return err
	})
	// To ask takes the right to read the topics, which a writer need not have.
	if err != nil && !errors.Is(err, kerr.TopicAuthorizationFailed) {
		return fmt.Errorf("looking for hanging transactions in Kafka: %w", err)
	}
	for _, p := range partitions {
		if producer, active := p.ActiveProducers[own]; active && producer.CurrentTxnStartOffset >= 0 {
			return rpc.Errorf(codes.FailedPrecondition, "HANGING_TRANSACTION",
				"Kafka left a transaction hanging in %s/%d from offset %d; %s", p.Topic, p.Partition, producer.CurrentTxnStartOffset, hangingMend)
		}
	}
	return nil
}

// explainUnstable names the one cause of pending offsets that waiting doesn't mend.
func explainUnstable(err error) error {
	if errors.Is(err, kerr.UnstableOffsetCommit) {
		return fmt.Errorf("%w If this lasts, Kafka left a transaction hanging in __consumer_offsets; %s", err, hangingMend)
	}
	return err
}

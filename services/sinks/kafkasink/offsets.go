package kafkasink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// commitOffsets adds the moved marks to the open transaction.
func (s *StreamWriter) commitOffsets(ctx context.Context) error {
	// The client can replace its producer after an error, which aborts the records sent so far.
	if now, err := s.currentProducerID(ctx); err != nil {
		return err
	} else if *now != *s.transaction {
		return errors.New("the producer was replaced within the transaction")
	}
	transaction := s.transactionalID()
	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = transaction, s.transaction.id, s.transaction.epoch, s.open.Group
	err := kafkaconn.Retry(ctx, func() error {
		resp, err := add.RequestWith(ctx, s.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if err != nil {
		return err
	}

	commit := kmsg.NewPtrTxnOffsetCommitRequest()
	commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch, commit.Group = transaction, s.transaction.id, s.transaction.epoch, s.open.Group
	commit.MemberID, commit.Generation, commit.InstanceID = s.open.MemberId, s.open.Generation, &s.open.Instance
	for _, p := range slices.SortedFunc(maps.Keys(s.moved), mark.Compare) {
		if n := len(commit.Topics); n == 0 || commit.Topics[n-1].Topic != p.Topic {
			commit.Topics = append(commit.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: p.Topic, TopicID: s.topicIDs[p.Topic]})
		}
		offset := kmsg.NewTxnOffsetCommitRequestTopicPartition()
		offset.Partition, offset.Offset, offset.Metadata = p.Number, s.moved[p].Offset, new(s.moved[p].Text())
		topic := &commit.Topics[len(commit.Topics)-1]
		topic.Partitions = append(topic.Partitions, offset)
	}
	return kafkaconn.Retry(ctx, func() error {
		resp, err := commit.RequestWith(ctx, s.client)
		if err != nil {
			return err
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (s *StreamWriter) transactionalID() string {
	return kafkaconn.TransactionalID(s.open.Group, s.open.Instance)
}

// Confirm returns once the coordinator has written the markers of the last transaction. It fails if the broker
// has gone silent since, which no closed connection shows. Call it only while no transaction is open.
func (s *StreamWriter) Confirm(ctx context.Context) error {
	if !s.healer.features.describesTransactions {
		return nil
	}
	ctx, cancel := s.withDeadline(ctx)
	defer cancel()
	err := kafkaconn.Retry(ctx, func() error {
		states, err := describeTransactions(ctx, s.client, s.transactionalID())
		if states[s.transactionalID()].ending() {
			return errNotYet
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("waiting for Kafka to complete a transaction: %w", err)
	}
	return nil
}

package kafkasink

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// commitOffsets adds the moved marks to the open transaction, as offsets of the consumer group.
// The request carries the ingest's member id and generation, so the broker refuses the offsets of a stale ingest.
func (s *StreamWriter) commitOffsets(ctx context.Context) error {
	// The client can replace its producer after an error, which aborts the records sent so far.
	if current, err := s.currentProducerID(ctx); err != nil {
		return err
	} else if *current != *s.transaction {
		return errors.New("the producer was replaced within the transaction")
	}
	transactionalID := s.transactionalID()
	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = transactionalID, s.transaction.id, s.transaction.epoch, s.open.Group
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
	commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch, commit.Group = transactionalID, s.transaction.id, s.transaction.epoch, s.open.Group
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

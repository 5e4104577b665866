package kafkasink

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// commitOffsets adds marks to the open transaction, as offsets of the consumer group.
// The request carries the ingest's member id and generation, so the broker refuses the offsets of a stale ingest.
func (s *StreamWriter) commitOffsets(ctx context.Context, marks mark.Positions) error {
	transactionalID, id := s.transactionalID(), s.producer.id
	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = transactionalID, id.id, id.epoch, s.open.Group
	err := kafkaconn.Retry(ctx, func() error {
		resp, err := add.RequestWith(ctx, s.producer.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if err != nil {
		return err
	}

	commit := kmsg.NewPtrTxnOffsetCommitRequest()
	commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch, commit.Group = transactionalID, id.id, id.epoch, s.open.Group
	commit.MemberID, commit.Generation, commit.InstanceID = s.open.MemberId, s.open.Generation, &s.open.Instance
	for _, p := range slices.SortedFunc(maps.Keys(marks), mark.Compare) {
		if n := len(commit.Topics); n == 0 || commit.Topics[n-1].Topic != p.Topic {
			commit.Topics = append(commit.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: p.Topic, TopicID: s.topicIDs[p.Topic]})
		}
		offset := kmsg.NewTxnOffsetCommitRequestTopicPartition()
		offset.Partition, offset.Offset, offset.Metadata = p.Number, marks[p].Offset, new(marks[p].Text())
		topic := &commit.Topics[len(commit.Topics)-1]
		topic.Partitions = append(topic.Partitions, offset)
	}
	return kafkaconn.Retry(ctx, func() error {
		resp, err := commit.RequestWith(ctx, s.producer.client)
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

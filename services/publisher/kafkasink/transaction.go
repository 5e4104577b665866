package kafkasink

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// producer identifies the open transaction to the broker. Under transaction
// version 2 the epoch rises with each one.
type producer struct {
	id    int64
	epoch int16
}

func (s *Sink) begin(ctx context.Context) (err error) {
	if err = s.client.BeginTransaction(); err == nil {
		s.producer, err = s.currentProducer(ctx)
	}
	return err
}

func (s *Sink) currentProducer(ctx context.Context) (*producer, error) {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	id, epoch, err := s.client.ProducerID(ctx)
	return &producer{id, epoch}, err
}

// requestVersions caps TxnOffsetCommit on a cluster below transaction version 2,
// where some brokers offer later versions and then refuse them. The cap puts the
// whole client on the older protocol, so other clusters must not get it.
func requestVersions(ctx context.Context, admin *kgo.Client) (*kversion.Versions, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "shunt", "1"
	resp, err := req.RequestWith(ctx, admin)
	if err != nil {
		return nil, err
	}
	versions := kversion.Stable()
	if !slices.ContainsFunc(resp.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "transaction.version" && f.MaxVersionLevel >= 2
	}) {
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
	}
	return versions, kerr.ErrorForCode(resp.ErrorCode)
}

// commitOffsets adds the moved marks to the open transaction.
func (s *Sink) commitOffsets(ctx context.Context) error {
	// The client can replace its producer after an error, which aborts the records sent so far.
	if now, err := s.currentProducer(ctx); err != nil {
		return err
	} else if *now != *s.producer {
		return errors.New("the producer was replaced within the transaction")
	}
	transaction := s.transactionalID()
	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = transaction, s.producer.id, s.producer.epoch, s.open.Group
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
	commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch, commit.Group = transaction, s.producer.id, s.producer.epoch, s.open.Group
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

func (s *Sink) transactionalID() string {
	return kafkaconn.TransactionalID(s.open.Group, s.open.Instance)
}

// answerWatch notices a transaction's request that went unanswered. The client
// sends it again, and under transaction version 1 the original could still
// arrive in the next round: a late EndTxn would commit half of it, and a late
// TxnOffsetCommit would move its marks back. So the stream ends, and the next
// one's epoch fences the original.
type answerWatch struct{ unanswered atomic.Int32 }

func watched(key int16) bool {
	return key == kmsg.EndTxn.Int16() || key == kmsg.TxnOffsetCommit.Int16()
}

func (w *answerWatch) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if watched(key) {
		w.unanswered.Add(1)
	}
}

func (w *answerWatch) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if watched(key) && err == nil {
		w.unanswered.Add(-1)
	}
}

func (w *answerWatch) err() error {
	if w.unanswered.Load() > 0 {
		return errors.New("a request went unanswered, and could still arrive")
	}
	return nil
}

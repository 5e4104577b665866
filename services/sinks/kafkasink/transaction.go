package kafkasink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// producerID identifies a producer to the broker. Under transaction version 2, the epoch rises with each transaction.
type producerID struct {
	id    int64
	epoch int16
}

// transaction is a producer's open transaction.
type transaction struct {
	// partitions are those that the coordinator has been told of, under transaction version 1.
	partitions map[mark.Partition]bool
}

// initID gets a producer id. With a transactional id, that fences the id's earlier producers, and aborts their open transaction.
func (p *producer) initID(ctx context.Context) error {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = p.transactionalID, int32(p.cfg.Kafka.SessionTimeout.AsDuration().Milliseconds())
	return kafkaconn.Retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, p.client)
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err == nil {
			p.id = &producerID{resp.ProducerID, resp.ProducerEpoch}
		}
		return err
	})
}

// begin opens a transaction, unless one is open. Kafka has no request for that: the first request of a transaction starts its timeout.
// So begin waits for the end of a throttle, and that wait does not count against the timeout.
func (p *producer) begin(ctx context.Context) error {
	if p.transaction != nil {
		return nil
	}
	if wait := time.Until(p.throttle.throttledUntil()); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	p.transaction = &transaction{partitions: map[mark.Partition]bool{}}
	p.transactionStart.Store(new(time.Now()))
	return nil
}

// addPartitions tells the coordinator of the partitions that the transaction is about to write for the first time.
// Under transaction version 2, a partition's leader does that when it gets the records.
func (p *producer) addPartitions(ctx context.Context, partitions []*partitionBatches) error {
	if p.features.transactionVersion2 {
		return nil
	}
	byTopic := map[string][]int32{}
	for _, partition := range partitions {
		if id := partition.id(); !p.transaction.partitions[id] {
			p.transaction.partitions[id], byTopic[id.Topic] = true, append(byTopic[id.Topic], id.Number)
		}
	}
	if len(byTopic) == 0 {
		return nil
	}
	return kafkaconn.Retry(ctx, func() error {
		req := kmsg.NewPtrAddPartitionsToTxnRequest()
		req.TransactionalID, req.ProducerID, req.ProducerEpoch = *p.transactionalID, p.id.id, p.id.epoch
		for topic, numbers := range byTopic {
			req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: numbers})
		}
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		for _, topic := range resp.Topics {
			for _, result := range topic.Partitions {
				// If the coordinator refuses one partition, all others get OPERATION_NOT_ATTEMPTED.
				if refusal := kerr.ErrorForCode(result.ErrorCode); refusal != nil && (err == nil || errors.Is(err, kerr.OperationNotAttempted)) {
					err = fmt.Errorf("adding topic %s to the transaction: %w", topic.Topic, refusal)
				}
			}
		}
		return err
	})
}

// end commits or aborts the open transaction. Whatever the result is, the transaction must not be ended a second time.
func (p *producer) end(ctx context.Context, commit bool) error {
	p.transaction = nil
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = *p.transactionalID, p.id.id, p.id.epoch, commit
	return kafkaconn.Retry(ctx, func() error {
		resp, err := req.RequestWith(ctx, p.client)
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		// Under transaction version 2 the response has the next transaction's epoch, and sequence numbers start again with each epoch.
		if err == nil && resp.Version > lastEndTxnOfVersion1 && resp.ProducerID >= 0 {
			p.id = &producerID{resp.ProducerID, resp.ProducerEpoch}
			clear(p.sequences)
		}
		return err
	})
}

// abortTimeout can be short, because in the end the broker aborts the transaction itself.
// An early abort is still worth a try: an open transaction holds up every read_committed reader.
const abortTimeout = time.Second

// abort tries to abort an open transaction. It does not try after a produce request without a response. If that request reached
// the broker after the abort, its records would hang. The next producer's epoch fences such a request.
func (p *producer) abort() {
	if p.transaction != nil && !p.unanswered.Load() {
		ctx, cancel := context.WithTimeout(context.Background(), abortTimeout)
		defer cancel()
		_ = p.end(ctx, false)
	}
}

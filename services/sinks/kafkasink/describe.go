package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// This file asks Kafka about transactions. It sends its own requests, as kadm
// gives up on all topics at one that it may not read.

const offsetsTopic = "__consumer_offsets"

// listPartitions returns the partitions of the wanted topics, and the group's partition of __consumer_offsets.
func listPartitions(ctx context.Context, client *kgo.Client, group string, wanted func(topic string) bool) ([]mark.Partition, error) {
	resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	var partitions []mark.Partition
	for _, topic := range resp.Topics {
		name := *cmp.Or(topic.Topic, new(""))
		if name != offsetsTopic && (topic.IsInternal || !wanted(name)) {
			continue
		}
		for _, p := range topic.Partitions {
			if name == offsetsTopic && p.Partition != offsetsPartition(group, len(topic.Partitions)) {
				continue
			}
			if p.Leader < 0 {
				return nil, fmt.Errorf("%s/%d: %w", name, p.Partition, kerr.LeaderNotAvailable)
			}
			partitions = append(partitions, mark.Partition{Topic: name, Number: p.Partition})
		}
	}
	return partitions, nil
}

// listOpen returns the open transactions of the partitions, and the partitions
// that the leaders would not describe. To ask takes the right to read a topic, which a writer need not have.
func listOpen(ctx context.Context, client *kgo.Client, partitions []mark.Partition) (open []openTransaction, unreadable []mark.Partition, err error) {
	if len(partitions) == 0 {
		return nil, nil, nil
	}
	req := kmsg.NewPtrDescribeProducersRequest()
	for _, p := range slices.Compact(slices.SortedFunc(slices.Values(partitions), mark.Compare)) {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != p.Topic {
			req.Topics = append(req.Topics, kmsg.DescribeProducersRequestTopic{Topic: p.Topic})
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, p.Number)
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, nil, err
	}
	for _, topic := range resp.Topics {
		for _, answer := range topic.Partitions {
			p := mark.Partition{Topic: topic.Topic, Number: answer.Partition}
			if err := kerr.ErrorForCode(answer.ErrorCode); errors.Is(err, kerr.TopicAuthorizationFailed) {
				unreadable = append(unreadable, p)
			} else if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", p, err)
			}
			for _, active := range answer.ActiveProducers {
				if active.CurrentTxnStartOffset >= 0 {
					open = append(open, openTransaction{
						producerID: producerID{active.ProducerID, int16(active.ProducerEpoch)}, partition: p,
						offset: active.CurrentTxnStartOffset, coordinatorEpoch: active.CoordinatorEpoch, written: active.LastTimestamp,
					})
				}
			}
		}
	}
	slices.SortFunc(open, func(a, b openTransaction) int { return mark.Compare(a.partition, b.partition) })
	return open, unreadable, nil
}

// describeTransactions returns the states of those transactional ids that the coordinators know.
func describeTransactions(ctx context.Context, client *kgo.Client, ids ...string) (map[string]coordinatorState, error) {
	resp, err := (&kmsg.DescribeTransactionsRequest{TransactionalIDs: ids}).RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	states := map[string]coordinatorState{}
	for _, t := range resp.TransactionStates {
		if err := kerr.ErrorForCode(t.ErrorCode); err == nil {
			states[t.TransactionalID] = coordinatorState{producerID{t.ProducerID, t.ProducerEpoch}, t.State, t.StartTimestamp, int64(t.TimeoutMillis)}
		} else if !errors.Is(err, kerr.TransactionalIDNotFound) {
			return nil, fmt.Errorf("transactional id %s: %w", t.TransactionalID, err)
		}
	}
	return states, nil
}

// listOwners returns the group's transactional ids that may own one of the transactions.
func listOwners(ctx context.Context, client *kgo.Client, group string, open []openTransaction) ([]string, error) {
	req := kmsg.NewPtrListTransactionsRequest()
	for _, t := range open {
		if t.epoch == lastEpoch { // Its owner may have another producer id by now.
			req.ProducerIDFilters = nil
			break
		}
		req.ProducerIDFilters = append(req.ProducerIDFilters, t.id)
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, t := range resp.TransactionStates {
		if ofGroup(t.TransactionalID, group, nil) {
			ids = append(ids, t.TransactionalID)
		}
	}
	return ids, kerr.ErrorForCode(resp.ErrorCode)
}

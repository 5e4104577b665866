package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// This file has the requests that find hanging transactions. It does not use kadm,
// because kadm fails for all topics if the client may not read one of the topics.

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

// offsetsPartition returns the partition of __consumer_offsets that holds a group's offsets. Kafka chooses it by Java's String.hashCode of the group's name.
func offsetsPartition(group string, partitions int) int32 {
	var hash int32
	for _, unit := range utf16.Encode([]rune(group)) {
		hash = 31*hash + int32(unit)
	}
	return max(hash, -hash, 0) % int32(partitions)
}

// listOpenTransactions returns the open transactions in the partitions. It also returns the partitions that the leaders
// refused to describe: the request needs the ACL Read on a topic, and a producer may lack that ACL.
func listOpenTransactions(ctx context.Context, client *kgo.Client, partitions []mark.Partition) (open []openTransaction, unreadable []mark.Partition, err error) {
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
		for _, described := range topic.Partitions {
			p := mark.Partition{Topic: topic.Topic, Number: described.Partition}
			if err := kerr.ErrorForCode(described.ErrorCode); errors.Is(err, kerr.TopicAuthorizationFailed) {
				unreadable = append(unreadable, p)
			} else if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", p, err)
			}
			for _, active := range described.ActiveProducers {
				if active.CurrentTxnStartOffset >= 0 {
					open = append(open, openTransaction{
						producerID: producerID{active.ProducerID, int16(active.ProducerEpoch)}, partition: p,
						startOffset: active.CurrentTxnStartOffset, coordinatorEpoch: active.CoordinatorEpoch, lastRecordMillis: active.LastTimestamp,
					})
				}
			}
		}
	}
	slices.SortFunc(open, func(a, b openTransaction) int { return mark.Compare(a.partition, b.partition) })
	return open, unreadable, nil
}

// describeTransactions returns the state of each transactional id. An id that the coordinators do not know is left out.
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

// listPossibleOwners returns the transactional ids that may own one of the open transactions, and that start with the group's prefix.
// An id of another group can have that prefix too: see isGroupsTransactionalID.
func listPossibleOwners(ctx context.Context, client *kgo.Client, group string, open []openTransaction) ([]string, error) {
	req := kmsg.NewPtrListTransactionsRequest()
	for _, t := range open {
		if t.epoch == maxProducerEpoch { // The owner may already have a new producer id, so all ids must be listed.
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
		if isGroupsTransactionalID(t.TransactionalID, group, nil) {
			ids = append(ids, t.TransactionalID)
		}
	}
	return ids, kerr.ErrorForCode(resp.ErrorCode)
}

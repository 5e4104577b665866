package kafkasink

import (
	"context"
	"fmt"
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

// This file has the checks for hanging transactions that a stream makes after its producer has started.

// checkNewlyUsedTopics fails if the stream's producer id has an open transaction in a topic that the stream is about to use for the first time.
// It checks only the topics that the resolver did not search. Those are the topics of routes that were added after the stream opened.
// The producer has already started, so the coordinator has forgotten the decision for such a transaction.
func (s *StreamWriter) checkNewlyUsedTopics(ctx context.Context) error {
	if len(s.topics.unchecked) == 0 {
		return nil
	}
	unsearched := slices.DeleteFunc(s.topics.unchecked, s.resolver.outputTopics.MatchString)
	if s.topics.unchecked = nil; len(unsearched) == 0 || !s.resolver.features.describesTransactions {
		return nil
	}
	if err := s.awaitJob(ctx); err != nil {
		return err
	}
	own := s.producer.id
	ctx, cancel := s.withDeadline(ctx)
	defer cancel()
	return kafkaconn.Retry(ctx, func() error {
		partitions, err := listPartitions(ctx, s.topics.admin, s.open.Group, func(topic string) bool { return slices.Contains(unsearched, topic) })
		if err != nil {
			return errSearchFailed(err)
		}
		open, _, err := listOpenTransactions(ctx, s.topics.admin, partitions)
		if err != nil {
			return errSearchFailed(err)
		}
		if open = slices.DeleteFunc(open, func(t openTransaction) bool { return t.id != own.id || t.partition.Topic == offsetsTopic }); len(open) > 0 {
			return errUnknownDecision(open)
		}
		return nil
	})
}

// AwaitMarkers returns once the coordinator has written the markers of the last transaction. Call it only while no job is running and no transaction is open.
// It fails if the coordinator has stopped responding since the commit. The connection monitor misses that case, because no connection is closed.
func (s *StreamWriter) AwaitMarkers(ctx context.Context) error {
	if !s.resolver.features.describesTransactions {
		return nil
	}
	ctx, cancel := s.withDeadline(ctx)
	defer cancel()
	err := kafkaconn.Retry(ctx, func() error {
		states, err := describeTransactions(ctx, s.producer.client, s.transactionalID())
		if states[s.transactionalID()].ending() {
			return errRetryLater
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("waiting for Kafka to complete a transaction: %w", err)
	}
	return nil
}

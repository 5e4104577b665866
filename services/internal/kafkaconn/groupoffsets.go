package kafkaconn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// GroupOffsets is what a consumer group has committed.
type GroupOffsets struct {
	// Marks are the offsets that Shunt committed with its outputs.
	Marks mark.Positions
	// Foreign are the partitions with someone else's offset, which says nothing of what was delivered.
	Foreign map[mark.Partition]bool
}

// FetchGroupOffsets waits until no transaction has an offset pending for the
// partitions, then returns their offsets. It names each partition, because a
// fetch of all offsets overlooks a first commit that is pending.
func FetchGroupOffsets(ctx context.Context, client *kgo.Client, group string, partitions []*flowv1.Partition) (GroupOffsets, error) {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = group
	for _, p := range partitions {
		if n := len(asked.Topics); n == 0 || asked.Topics[n-1].Topic != p.Topic {
			asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: p.Topic, TopicID: [16]byte(p.TopicId)})
		}
		topic := &asked.Topics[len(asked.Topics)-1]
		topic.Partitions = append(topic.Partitions, p.Partition)
	}
	var offsets GroupOffsets
	err := Retry(ctx, func() error {
		req := kmsg.NewPtrOffsetFetchRequest()
		req.RequireStable, req.Groups = true, []kmsg.OffsetFetchRequestGroup{asked}
		resp, err := req.RequestWith(ctx, client)
		if err == nil {
			offsets, err = readGroupOffsets(resp, len(partitions))
		}
		return err
	})
	if err != nil {
		return offsets, fmt.Errorf("reading the offsets of group %s from Kafka: %w", group, err)
	}
	return offsets, nil
}

func readGroupOffsets(resp *kmsg.OffsetFetchResponse, asked int) (GroupOffsets, error) {
	offsets := GroupOffsets{Marks: mark.Positions{}, Foreign: map[mark.Partition]bool{}}
	answered := 0
	for _, group := range resp.Groups {
		if group.ErrorCode == kerr.GroupIDNotFound.Code {
			return offsets, nil
		}
		if err := kerr.ErrorForCode(group.ErrorCode); err != nil {
			return offsets, err
		}
		for _, topic := range group.Topics {
			for _, answer := range topic.Partitions {
				if err := offsets.add(mark.Partition{Topic: topic.Topic, Number: answer.Partition}, answer); err != nil {
					return offsets, fmt.Errorf("%s/%d: %w", topic.Topic, answer.Partition, err)
				}
				answered++
			}
		}
	}
	if answered != asked {
		return offsets, fmt.Errorf("the broker answered for %d of %d partitions", answered, asked)
	}
	return offsets, nil
}

func (o GroupOffsets) add(p mark.Partition, answer kmsg.OffsetFetchResponseGroupTopicPartition) error {
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil || answer.Offset < 0 {
		return err
	}
	var metadata string
	if answer.Metadata != nil {
		metadata = *answer.Metadata
	}
	// A tool that moves the offset may leave our metadata on it.
	switch position, err := mark.Parse(metadata); {
	case errors.Is(err, mark.ErrForeign), err == nil && position.Offset != answer.Offset:
		o.Foreign[p] = true
	case err == nil:
		o.Marks[p] = position
	default:
		return err
	}
	return nil
}

// Retry repeats a request for as long as the broker answers that it is not ready, and ctx lasts.
func Retry(ctx context.Context, request func() error) error {
	for wait := 2 * time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		err := request()
		if !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(wait):
		}
	}
}

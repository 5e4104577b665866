package kafkaconn

import (
	"context"
	"errors"
	"fmt"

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
	// Foreign has the partitions whose offset another program committed. Such an offset does not show what
	// Shunt has delivered.
	Foreign map[mark.Partition]bool
}

// FetchGroupOffsets waits until no transaction has an offset pending for the partitions, then returns their
// offsets. The request names each partition, because a request for all offsets does not wait for a partition
// whose first commit is pending.
func FetchGroupOffsets(ctx context.Context, client *kgo.Client, group string, partitions []*flowv1.Partition) (GroupOffsets, error) {
	requested := kmsg.NewOffsetFetchRequestGroup()
	requested.Group = group
	for _, p := range partitions {
		if n := len(requested.Topics); n == 0 || requested.Topics[n-1].Topic != p.Topic {
			requested.Topics = append(requested.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: p.Topic, TopicID: [16]byte(p.TopicId)})
		}
		topic := &requested.Topics[len(requested.Topics)-1]
		topic.Partitions = append(topic.Partitions, p.Partition)
	}
	var offsets GroupOffsets
	err := Retry(ctx, func() error {
		req := kmsg.NewPtrOffsetFetchRequest()
		req.RequireStable, req.Groups = true, []kmsg.OffsetFetchRequestGroup{requested}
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

// readGroupOffsets parses a response, which must cover the requested number of partitions.
func readGroupOffsets(resp *kmsg.OffsetFetchResponse, requested int) (GroupOffsets, error) {
	offsets := GroupOffsets{Marks: mark.Positions{}, Foreign: map[mark.Partition]bool{}}
	returned := 0
	for _, group := range resp.Groups {
		if group.ErrorCode == kerr.GroupIDNotFound.Code {
			return offsets, nil
		}
		if err := kerr.ErrorForCode(group.ErrorCode); err != nil {
			return offsets, err
		}
		for _, topic := range group.Topics {
			for _, result := range topic.Partitions {
				if err := offsets.add(mark.Partition{Topic: topic.Topic, Number: result.Partition}, result); err != nil {
					return offsets, fmt.Errorf("%s/%d: %w", topic.Topic, result.Partition, err)
				}
				returned++
			}
		}
	}
	if returned != requested {
		return offsets, fmt.Errorf("the broker answered for %d of %d partitions", returned, requested)
	}
	return offsets, nil
}

// add records a partition's offset as a mark or as foreign. It records nothing if the partition has no
// offset.
func (o GroupOffsets) add(p mark.Partition, result kmsg.OffsetFetchResponseGroupTopicPartition) error {
	if err := kerr.ErrorForCode(result.ErrorCode); err != nil || result.Offset < 0 {
		return err
	}
	var metadata string
	if result.Metadata != nil {
		metadata = *result.Metadata
	}
	// A tool that moves the offset may keep Shunt's metadata. So the offset is a mark only if the metadata
	// names the same offset.
	switch position, err := mark.Parse(metadata); {
	case errors.Is(err, mark.ErrForeign), err == nil && position.Offset != result.Offset:
		o.Foreign[p] = true
	case err == nil:
		o.Marks[p] = position
	default:
		return err
	}
	return nil
}

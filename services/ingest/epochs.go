package ingest

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// epochEnds asks Kafka where the leader epochs of the opened positions end now.
// If Kafka lost the tail of a partition, an epoch ends below a position that was reached in that epoch.
func (o *opener) epochEnds(ctx context.Context, opened []*keeperv1.OpenedPartition) (map[mark.Partition]map[mark.Epoch]int64, error) {
	// A request takes one epoch for each partition, so sinks in different epochs need a request each.
	var requests []kadm.OffsetForLeaderEpochRequest
	ends := map[mark.Partition]map[mark.Epoch]int64{}
	for _, answer := range opened {
		p := mark.PartitionOf(answer.Offsets)
		current, earlier := mark.EpochOf(o.topics[p.Topic].Partitions[p.Number].LeaderEpoch), map[mark.Epoch]bool{}
		for _, position := range answer.Offsets.Sinks {
			// The current epoch ends where the partition does. A broker that gives no current epoch keeps none.
			if epoch := mark.Epoch(position.Epoch); epoch != 0 && current != 0 && epoch != current {
				earlier[epoch] = true
			}
		}
		ends[p] = map[mark.Epoch]int64{}
		for i, epoch := range slices.Sorted(maps.Keys(earlier)) {
			if i == len(requests) {
				requests = append(requests, nil)
			}
			requests[i].Add(p.Topic, p.Number, epoch.LeaderEpoch())
		}
	}
	for _, request := range requests {
		answers, err := o.admin.OffsetForLeaderEpoch(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("asking Kafka where the source's leader epochs end: %w", err)
		}
		for topic, epochs := range request {
			for number, epoch := range epochs {
				p := mark.Partition{Topic: topic, Number: number}
				answer, found := answers[topic][number]
				if !found {
					answer.Err = kerr.UnknownTopicOrPartition
				}
				if answer.Err != nil {
					return nil, fmt.Errorf("asking Kafka where leader epoch %d of %s ends: %w", epoch, p, answer.Err)
				}
				ends[p][mark.EpochOf(epoch)] = answer.EndOffset
			}
		}
	}
	return ends, nil
}

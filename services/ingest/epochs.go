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

// epochEnds asks Kafka for the current end offset of each leader epoch that the opened positions have. If
// Kafka has lost the last records of a partition, an epoch ends below a position that was reached in that
// epoch.
func (o *opener) epochEnds(ctx context.Context, opened []*keeperv1.OpenedPartition) (map[mark.Partition]map[mark.Epoch]int64, error) {
	// A request can name only one epoch for each partition, so sinks that are in different epochs need
	// separate requests.
	var requests []kadm.OffsetForLeaderEpochRequest
	ends := map[mark.Partition]map[mark.Epoch]int64{}
	for _, partition := range opened {
		p := mark.PartitionOf(partition.Offsets)
		current, earlier := mark.EpochOf(o.topics[p.Topic].Partitions[p.Number].LeaderEpoch), map[mark.Epoch]bool{}
		for _, position := range partition.Offsets.Sinks {
			// The current epoch needs no request, because it ends where the partition ends. A broker that
			// reports no current epoch does not track epochs at all.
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
		responses, err := o.admin.OffsetForLeaderEpoch(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("asking Kafka where the source's leader epochs end: %w", err)
		}
		for topic, epochs := range request {
			for number, epoch := range epochs {
				p := mark.Partition{Topic: topic, Number: number}
				response, found := responses[topic][number]
				if !found {
					response.Err = kerr.UnknownTopicOrPartition
				}
				if response.Err != nil {
					return nil, fmt.Errorf("asking Kafka where leader epoch %d of %s ends: %w", epoch, p, response.Err)
				}
				ends[p][mark.EpochOf(epoch)] = response.EndOffset
			}
		}
	}
	return ends, nil
}

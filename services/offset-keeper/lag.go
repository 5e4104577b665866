package keeper

import (
	"context"

	"google.golang.org/protobuf/types/known/durationpb"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

func (s *service) GetLag(ctx context.Context, req *keeperv1.GetLagRequest) (*keeperv1.GetLagResponse, error) {
	group := s.groupOrDefault(req.Group)
	if err := s.checkNames(group, req.Topics...); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.RequestTimeout/2)
	defer cancel()
	topics, err := s.describeTopics(ctx, group, req.Topics)
	if err != nil {
		return nil, rpc.Status(err)
	}
	// The positions are read before the end offsets. In the other order, a position could seem to
	// be past the end of its partition.
	states, err := s.store.read(ctx, group, topics.Names())
	if err != nil {
		return nil, rpc.Status(err)
	}
	resp := &keeperv1.GetLagResponse{}
	if resp.PausedSince, err = s.store.pausedSince(ctx, group); err != nil {
		return nil, rpc.Status(err)
	}
	resp.HasDeadLetters = s.isPipeline(group) && s.hasDeadLetters(ctx)
	spans := s.offsetRanges(ctx, topics)
	for _, p := range sortedPartitions(spans) {
		resp.Partitions = append(resp.Partitions, lagOf(p, states[p], spans[p]))
	}
	if req.WithAge {
		s.fetchAges(ctx, resp.Partitions)
	}
	return resp, nil
}

// lagOf compares the lowest position of a partition with the partition's end. The number of records
// stays unset if the position is unknown, or belongs to an earlier topic of the same name.
func lagOf(p mark.Partition, s storedState, retained offsetRange) *keeperv1.PartitionLag {
	lag := &keeperv1.PartitionLag{Offsets: offsetsToProto(p, s)}
	if retained.err != nil {
		return lag
	}
	lag.EarliestOffset, lag.EndOffset = &retained.earliest, &retained.end
	if offset, known := s.resumeOffset(""); known && s.MatchesTopic(retained.topicID) {
		if lag.Records = new(max(0, retained.end-offset)); *lag.Records == 0 {
			lag.Age = durationpb.New(0)
		}
	}
	return lag
}

// fetchAges sets the age of each lagging partition, from the timestamp of its first unread record.
func (s *service) fetchAges(ctx context.Context, lags []*keeperv1.PartitionLag) {
	firstUnread := map[mark.Partition]int64{}
	for _, lag := range lags {
		if lag.GetRecords() > 0 {
			firstUnread[mark.PartitionOf(lag.Offsets)] = max(*lag.EndOffset-*lag.Records, *lag.EarliestOffset)
		}
	}
	timestamps := s.timestamps.At(ctx, s.cfg, firstUnread)
	for _, lag := range lags {
		if timestamp, found := timestamps[mark.PartitionOf(lag.Offsets)]; found {
			lag.Age = kafkaconn.Age(timestamp)
		}
	}
}

func (s *service) hasDeadLetters(ctx context.Context) bool {
	topics, _ := s.describeTopics(ctx, "", []string{s.cfg.DeadTopic()}) // The topic exists only after a publisher has run.
	for _, retained := range s.offsetRanges(ctx, topics) {
		if retained.err == nil && retained.end > retained.earliest {
			return true
		}
	}
	return false
}

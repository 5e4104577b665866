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
	group := s.group(req.Group)
	if err := s.checkNames(group, req.Topics...); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.RequestTimeout/2)
	defer cancel()
	topics, err := s.groupTopics(ctx, group, req.Topics)
	if err != nil {
		return nil, rpc.Status(err)
	}
	// The positions come before the ends, so that none seems to lie past its end.
	states, err := s.store.read(ctx, group, topics.Names())
	if err != nil {
		return nil, rpc.Status(err)
	}
	resp := &keeperv1.GetLagResponse{}
	if resp.PausedSince, err = s.store.pausedSince(ctx, group); err != nil {
		return nil, rpc.Status(err)
	}
	resp.HasDeadLetters = s.isPipeline(group) && s.hasDeadLetters(ctx)
	spans := s.spans(ctx, topics)
	for _, p := range sorted(spans) {
		resp.Partitions = append(resp.Partitions, lagOf(p, states[p], spans[p]))
	}
	if req.WithAge {
		s.fetchAges(ctx, resp.Partitions)
	}
	return resp, nil
}

func lagOf(p mark.Partition, s stored, sp span) *keeperv1.PartitionLag {
	lag := &keeperv1.PartitionLag{Offsets: describe(p, s)}
	if sp.err != nil {
		return lag
	}
	lag.EarliestOffset, lag.EndOffset = &sp.earliest, &sp.end
	if offset, known := s.position(""); known && s.BelongsTo(sp.topicID) {
		if lag.Records = new(max(0, sp.end-offset)); *lag.Records == 0 {
			lag.Age = durationpb.New(0)
		}
	}
	return lag
}

func (s *service) fetchAges(ctx context.Context, lags []*keeperv1.PartitionLag) {
	waiting := map[mark.Partition]int64{}
	for _, lag := range lags {
		if lag.GetRecords() > 0 {
			waiting[mark.PartitionOf(lag.Offsets)] = max(*lag.EndOffset-*lag.Records, *lag.EarliestOffset)
		}
	}
	stamps := s.stamps.At(ctx, s.cfg, waiting)
	for _, lag := range lags {
		if stamp, found := stamps[mark.PartitionOf(lag.Offsets)]; found {
			lag.Age = kafkaconn.Age(stamp)
		}
	}
}

func (s *service) hasDeadLetters(ctx context.Context) bool {
	topics, _ := s.groupTopics(ctx, "", []string{s.cfg.DeadTopic()}) // It exists only once a publisher has run.
	for _, sp := range s.spans(ctx, topics) {
		if sp.err == nil && sp.end > sp.earliest {
			return true
		}
	}
	return false
}

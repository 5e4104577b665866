package keeper

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"google.golang.org/grpc/codes"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

func (s *service) Get(ctx context.Context, req *keeperv1.GetRequest) (*keeperv1.GetResponse, error) {
	group, topics := s.groupOrDefault(req.Group), req.Topics
	if err := s.checkNames(group, topics...); err != nil {
		return nil, err
	}
	if len(topics) == 0 {
		var err error
		if topics, err = s.knownTopics(ctx, group); err != nil {
			return nil, rpc.Status(err)
		}
	}
	states, err := s.store.read(ctx, group, topics)
	if err != nil {
		return nil, rpc.Status(err)
	}
	resp := &keeperv1.GetResponse{}
	if resp.PausedSince, err = s.store.pausedSince(ctx, group); err != nil {
		return nil, rpc.Status(err)
	}
	for _, p := range sortedPartitions(states) {
		resp.Partitions = append(resp.Partitions, offsetsToProto(p, states[p]))
	}
	return resp, nil
}

const (
	// watchInterval is how often Watch polls Redis. Watch must poll, because Redis sends no notice
	// of an edit of the offsets hash.
	watchInterval = 200 * time.Millisecond
	maxWatchers   = 256
)

// Watch sends the response of Get at once, and again whenever that response changes.
func (s *service) Watch(req *keeperv1.WatchRequest, stream keeperv1.OffsetKeeper_WatchServer) error {
	defer s.watchers.Add(-1)
	if s.watchers.Add(1) > maxWatchers {
		return rpc.Errorf(codes.ResourceExhausted, "TOO_MANY_WATCHERS", "this keeper has %d watchers already", maxWatchers)
	}
	var sent *keeperv1.GetResponse
	for {
		current, err := s.Get(stream.Context(), &keeperv1.GetRequest{Group: req.Group, Topics: req.Topics})
		if err == nil && !proto.Equal(current, sent) {
			sent, err = current, stream.Send(&keeperv1.WatchResponse{Partitions: current.Partitions, PausedSince: current.PausedSince})
		}
		if err != nil {
			return err
		}
		select {
		case <-stream.Context().Done():
			return stream.Context().Err()
		case <-s.stopping:
			return rpc.Errorf(codes.Unavailable, "SHUTTING_DOWN", "this keeper is shutting down; watch again")
		case <-time.After(watchInterval):
		}
	}
}

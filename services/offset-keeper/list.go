package keeper

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const (
	// A watch asks Redis again and again, since nothing announces an edit of the offsets hash.
	watchInterval = 200 * time.Millisecond
	maxWatchers   = 256
)

func (s *service) ListGroups(ctx context.Context, req *keeperv1.ListGroupsRequest) (*keeperv1.ListGroupsResponse, error) {
	size, err := pageSize(req.PageSize)
	if err != nil {
		return nil, err
	}
	last, err := base64.RawURLEncoding.DecodeString(req.PageToken)
	if err != nil {
		return nil, errPageToken
	}
	names, err := s.store.redis.SMembers(ctx, rediskey.Groups).Result()
	if err != nil {
		return nil, rpc.Status(fmt.Errorf("reading the groups from Redis: %w", err))
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name <= string(last) })
	slices.Sort(names)
	resp := &keeperv1.ListGroupsResponse{}
	if len(names) > size {
		names, resp.NextPageToken = names[:size], base64.RawURLEncoding.EncodeToString([]byte(names[size-1]))
	}
	pipe, topics := s.store.redis.Pipeline(), []*redis.StringSliceCmd{}
	for _, name := range names {
		topics = append(topics, pipe.SMembers(ctx, rediskey.Topics(name)))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, rpc.Status(fmt.Errorf("reading the groups' topics from Redis: %w", err))
	}
	for i, name := range names {
		resp.Groups = append(resp.Groups, &keeperv1.Group{Name: name, Topics: slices.Sorted(slices.Values(topics[i].Val()))})
	}
	return resp, nil
}

func (s *service) Watch(req *keeperv1.WatchRequest, stream keeperv1.OffsetKeeper_WatchServer) error {
	defer s.watchers.Add(-1)
	if s.watchers.Add(1) > maxWatchers {
		return rpc.Errorf(codes.ResourceExhausted, "TOO_MANY_WATCHERS", "this keeper has %d watchers already", maxWatchers)
	}
	var sent *keeperv1.GetResponse
	for {
		now, err := s.Get(stream.Context(), &keeperv1.GetRequest{Group: req.Group, Topics: req.Topics})
		if err == nil && !proto.Equal(now, sent) {
			sent, err = now, stream.Send(&keeperv1.WatchResponse{Partitions: now.Partitions, PausedSince: now.PausedSince})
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

package keeper

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// ListGroups returns the groups in the order of their names. A page token is the last name of the
// previous page.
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

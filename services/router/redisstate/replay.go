package redisstate

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// replayState is the route.State for the record of one dead letter. The record
// belongs to no stream, so its claims wait for no other input.
type replayState struct {
	client  *Client
	holders holderCodec
	// routes are the routes that are replayed. nil stands for all routes.
	routes []string
}

// NewReplayState returns the state for routing a dead letter's record again.
// currentTopicID is the id that the source topic has now. Only the given routes
// claim keys of first_seen; nil stands for all routes.
//
// The record claims those keys under a tag that is unique to the record. Under
// its partition's tag it would count as the earlier record, and would take a key
// away from a later record that has already been delivered.
func (c *Client) NewReplayState(l deadletter.Letter, currentTopicID [16]byte, routes []string) route.State {
	ownTag := partitionTag(l.Source, fmt.Append(nil, l.TopicID, "/", l.Offset))
	holders := holderCodec{tags: map[mark.Partition]string{l.Source: ownTag}, partitions: map[string]mark.Partition{ownTag: l.Source}}
	// The record may already hold a key, which it claimed in the stream. That may have been before or after its topic got an id.
	for _, id := range []string{l.TopicID, deadletter.TopicID([16]byte{}), deadletter.TopicID(currentTopicID)} {
		if raw, err := hex.DecodeString(id); err == nil && mark.MayBeSameTopic(id, l.TopicID) {
			holders.partitions[partitionTag(l.Source, raw)] = l.Source
		}
	}
	return replayState{client: c, holders: holders, routes: routes}
}

func (s replayState) SetMembers(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
	return s.client.setMembers(ctx, queries)
}

func (s replayState) LookUpRows(ctx context.Context, keys []string) ([][]byte, error) {
	return s.client.lookUpRows(ctx, keys)
}

func (s replayState) ClaimOwners(ctx context.Context, claims []route.OwnerClaim) ([]string, error) {
	return s.client.claimOwners(ctx, claims)
}

// ClaimFirstSeen claims nothing for the routes that are not replayed.
func (s replayState) ClaimFirstSeen(ctx context.Context, days []*route.FirstSeenDay) error {
	days = slices.DeleteFunc(days, func(d *route.FirstSeenDay) bool { return s.routes != nil && !slices.Contains(s.routes, d.Route) })
	return s.client.claimFirstSeen(ctx, days, s.holders)
}

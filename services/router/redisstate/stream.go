package redisstate

import (
	"context"
	"sync"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// StreamState makes an InputState for each input of one stream.
//
// The inputs of a stream are routed in parallel, but a claim must go to the
// record that comes first in the stream. So the InputStates form a chain, in
// which each input waits for the previous input before it claims anything.
type StreamState struct {
	client  *Client
	holders holderCodec
	// These are the channels of the most recent InputState.
	lastFinished, lastFirstSeenClaimed <-chan struct{}
}

// closedChannel stands for the predecessor of a stream's first input, which has nothing to wait for.
var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// NewStreamState returns the state for a new stream.
func (c *Client) NewStreamState() *StreamState {
	return &StreamState{client: c, lastFinished: closedChannel, lastFirstSeenClaimed: closedChannel}
}

// SetPartitions sets the partitions that the stream has opened. Only their records can claim keys of first_seen.
func (s *StreamState) SetPartitions(partitions []*flowv1.Partition) {
	s.holders = newHolderCodec(partitions)
}

// NextInput returns the state for the stream's next input. The caller must call
// Finish on it, or later inputs wait forever.
func (s *StreamState) NextInput() *InputState {
	input := &InputState{
		client: s.client, holders: s.holders,
		previousFinished: s.lastFinished, finished: make(chan struct{}),
		previousFirstSeenClaimed: s.lastFirstSeenClaimed, firstSeenClaimed: make(chan struct{}),
	}
	s.lastFinished, s.lastFirstSeenClaimed = input.finished, input.firstSeenClaimed
	return input
}

// InputState is the route.State for one input of a stream.
type InputState struct {
	client  *Client
	holders holderCodec
	// finished is closed when this input and all earlier inputs have been routed.
	previousFinished <-chan struct{}
	finished         chan struct{}
	// firstSeenClaimed is closed when this input has claimed its keys of first_seen, or has finished.
	previousFirstSeenClaimed <-chan struct{}
	firstSeenClaimed         chan struct{}
	firstSeenOnce            sync.Once
}

// SetMembers implements route.State.
func (s *InputState) SetMembers(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
	return s.client.setMembers(ctx, queries)
}

// LookUpRows implements route.State.
func (s *InputState) LookUpRows(ctx context.Context, keys []string) ([][]byte, error) {
	return s.client.lookUpRows(ctx, keys)
}

// ClaimOwners implements route.State. Of two tables, the table that comes first
// in the stream gets the keys. An input may claim owners at any point of its
// routing, so this method waits until all earlier inputs have finished.
func (s *InputState) ClaimOwners(ctx context.Context, claims []route.OwnerClaim) ([]string, error) {
	select {
	case <-s.previousFinished:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return s.client.claimOwners(ctx, claims)
}

// ClaimFirstSeen implements route.State. Of two records, the record that comes
// first in the stream gets the key. An input claims all its keys in one call, so
// the next input can go on as soon as this method returns.
func (s *InputState) ClaimFirstSeen(ctx context.Context, days []*route.FirstSeenDay) error {
	select {
	case <-s.previousFirstSeenClaimed:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer s.signalFirstSeenClaimed()
	return s.client.claimFirstSeen(ctx, days, s.holders)
}

// Finish waits until all earlier inputs have finished, and then lets the next input make its claims.
func (s *InputState) Finish() {
	<-s.previousFinished
	s.signalFirstSeenClaimed()
	close(s.finished)
}

func (s *InputState) signalFirstSeenClaimed() {
	s.firstSeenOnce.Do(func() { close(s.firstSeenClaimed) })
}

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const (
	pollInterval = 200 * time.Millisecond
	// stallTime without progress makes a wait ask why. An ingest notices a seek well within it.
	stallTime = 3 * time.Second
	// haltTime is how long a halt must outlast a seek to count as a new one.
	haltTime = 30 * time.Second
)

// nextPoll returns false if ctx ended first.
func nextPoll(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pollInterval):
		return true
	}
}

// catchUp is the way from a seek to what was then the end: a busy topic's real end is never reached.
type catchUp struct {
	from, until map[mark.Partition]int64
	total       int64
}

func newCatchUp(sought []*keeperv1.PartitionOffsets, lags []*keeperv1.PartitionLag) catchUp {
	c := catchUp{from: map[mark.Partition]int64{}, until: map[mark.Partition]int64{}}
	for _, offsets := range sought {
		c.from[mark.PartitionOf(offsets)] = offsets.GetOffset()
	}
	for _, lag := range lags {
		p := mark.PartitionOf(lag.Offsets)
		if from, found := c.from[p]; found && lag.GetEndOffset() > from {
			c.until[p], c.total = lag.GetEndOffset(), c.total+lag.GetEndOffset()-from
		}
	}
	return c
}

func (c catchUp) done(now []*keeperv1.PartitionOffsets) (records int64) {
	for _, offsets := range now {
		p := mark.PartitionOf(offsets)
		records += max(0, min(offsets.GetOffset(), c.until[p])-c.from[p])
	}
	return records
}

// obstacle says why the way will not be gone without a person, or "".
func (c catchUp) obstacle(s *overview.Snapshot, stalled time.Duration) string {
	for _, p := range s.Partitions {
		if _, awaited := c.until[mark.Partition{Topic: p.Topic, Number: p.Partition}]; awaited && p.Halt != nil && stalled >= haltTime {
			return fmt.Sprintf("%s/%d is halted: %s; to go on, run: %s", p.Topic, p.Partition, p.Halt.Detail, p.Halt.Mend)
		}
	}
	switch {
	case s.PausedSince != nil:
		return "the pipeline is paused; to go on, run: shunt resume"
	case s.State == overview.Stopped:
		return "no ingest answers"
	}
	return ""
}

func (k *keeperClient) waitCaughtUp(cmd *cobra.Command, group string, sought []*keeperv1.PartitionOffsets) error {
	ctx, bar := cmd.Context(), &progressBar{w: cmd.ErrOrStderr()}
	lag, err := k.GetLag(ctx, &keeperv1.GetLagRequest{Group: group})
	if err != nil {
		return fmt.Errorf("the seek is stored, but can't be waited for: %s", rpc.Message(err))
	}
	defer bar.end()
	way, done := newCatchUp(sought, lag.Partitions), int64(0)
	for moved, asked := time.Now(), time.Now(); ; {
		// A keeper that restarts meanwhile only delays the answer.
		if now, err := k.Get(ctx, &keeperv1.GetRequest{Group: group}); err == nil && way.done(now.Partitions) != done {
			done, moved, asked = way.done(now.Partitions), time.Now(), time.Now()
		}
		if bar.show(done, way.total); done >= way.total {
			return nil
		}
		if time.Since(asked) >= stallTime && group == k.cfg.Kafka.Group {
			if why := way.obstacle(k.overview.Take(ctx), time.Since(moved)); why != "" && ctx.Err() == nil {
				return errors.New("the seek is stored, but " + why)
			}
			asked = time.Now()
		}
		if !nextPoll(ctx) {
			return errors.New("stopped waiting; the seek is stored")
		}
	}
}

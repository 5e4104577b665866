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
	// stallCheckInterval is how long --wait may see no progress before it checks whether the pipeline is
	// blocked. An ingest notices a seek in much less time.
	stallCheckInterval = 3 * time.Second
	// haltGracePeriod is how long --wait must see no progress before a halt ends the wait. Until then, the halt
	// may be an old one that the seek is about to fix.
	haltGracePeriod = 30 * time.Second
)

// waitForNextPoll sleeps for pollInterval. It returns false if ctx ends first.
func waitForNextPoll(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pollInterval):
		return true
	}
}

// catchUpRange is the offsets that --wait waits for. In each partition, they reach from the target of the seek
// to the end offset at the time of the seek. The end is fixed, because the sinks never reach the moving end of
// a busy topic.
type catchUpRange struct {
	from, until map[mark.Partition]int64
	total       int64
}

func newCatchUpRange(moved []*keeperv1.PartitionOffsets, lags []*keeperv1.PartitionLag) catchUpRange {
	c := catchUpRange{from: map[mark.Partition]int64{}, until: map[mark.Partition]int64{}}
	for _, offsets := range moved {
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

// recordsDone returns how many records of the range lie below the given offsets.
func (c catchUpRange) recordsDone(now []*keeperv1.PartitionOffsets) (records int64) {
	for _, offsets := range now {
		p := mark.PartitionOf(offsets)
		records += max(0, min(offsets.GetOffset(), c.until[p])-c.from[p])
	}
	return records
}

// blockedReason says why the pipeline cannot catch up until a person acts. It returns "" if nothing blocks the
// pipeline. stalled is the time since the last progress.
func (c catchUpRange) blockedReason(s *overview.Snapshot, stalled time.Duration) string {
	for _, p := range s.Partitions {
		if _, awaited := c.until[mark.Partition{Topic: p.Topic, Number: p.Partition}]; awaited && p.Halt != nil && stalled >= haltGracePeriod {
			return fmt.Sprintf("%s/%d is halted: %s; to go on, run: %s", p.Topic, p.Partition, p.Halt.Detail, p.Halt.FixCommand)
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

// waitCaughtUp implements --wait. It shows a progress bar until the sinks have passed the catchUpRange of the
// partitions that a seek has moved.
func (k *keeperClient) waitCaughtUp(cmd *cobra.Command, group string, moved []*keeperv1.PartitionOffsets) error {
	ctx, bar := cmd.Context(), &progressBar{w: cmd.ErrOrStderr()}
	lag, err := k.GetLag(ctx, &keeperv1.GetLagRequest{Group: group})
	if err != nil {
		return fmt.Errorf("the seek is stored, but can't be waited for: %s", rpc.Message(err))
	}
	defer bar.end()
	target, done := newCatchUpRange(moved, lag.Partitions), int64(0)
	for lastProgress, lastCheck := time.Now(), time.Now(); ; {
		// An error is ignored, so that a restart of the keeper only delays the wait.
		if now, err := k.Get(ctx, &keeperv1.GetRequest{Group: group}); err == nil && target.recordsDone(now.Partitions) != done {
			done, lastProgress, lastCheck = target.recordsDone(now.Partitions), time.Now(), time.Now()
		}
		if bar.update(done, target.total); done >= target.total {
			return nil
		}
		if time.Since(lastCheck) >= stallCheckInterval && group == k.cfg.Kafka.Group {
			if reason := target.blockedReason(k.overview.Snapshot(ctx), time.Since(lastProgress)); reason != "" && ctx.Err() == nil {
				return errors.New("the seek is stored, but " + reason)
			}
			lastCheck = time.Now()
		}
		if !waitForNextPoll(ctx) {
			return errors.New("stopped waiting; the seek is stored")
		}
	}
}

package ingest

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/ingest/resume"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const (
	// commitInterval is how often acked positions are committed to the keeper. The keeper trails the sinks'
	// marks by up to this time. That causes no duplicates, because a sink skips the records below its mark.
	commitInterval = 250 * time.Millisecond
	// checkInterval is how soon a stream notices a seek, lost offsets or a recreated topic.
	checkInterval = time.Second
	// healthyAfter is how long a stream that gets no acks, because it has no traffic, must last to count as
	// healthy.
	healthyAfter = 3 * time.Second
)

// commitLoop commits acked positions to the keeper, until ctx ends or a step fails. It also checks for
// changes that a stream with no traffic would not notice otherwise.
func (st *stream) commitLoop(ctx context.Context) error {
	began, commits, checks := time.Now(), time.NewTicker(commitInterval), time.NewTicker(checkInterval)
	defer commits.Stop()
	defer checks.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-commits.C:
			err = st.commit(context.WithoutCancel(ctx))
		case <-checks.C:
			if err = st.checkForChanges(ctx); err == nil && time.Since(began) >= healthyAfter && st.progress.allAcked() {
				st.setHealthy()
			}
		}
		if err != nil {
			return err
		}
	}
}

// commit sends the positions that have moved to the keeper, and then raises the committed watermark.
func (st *stream) commit(ctx context.Context) error {
	// The watermark is read before the positions, so that the positions include every record before the
	// watermark.
	acked := st.progress.ackedWatermark()
	if moved := st.progress.takeUncommitted(); len(moved) > 0 {
		ctx, cancel := context.WithTimeout(ctx, rpc.DrainTimeout)
		defer cancel()
		if _, err := st.keeper.Commit(ctx, &keeperv1.CommitRequest{Group: st.cfg.Kafka.Group, Partitions: moved}); err != nil {
			return callError(config.OffsetKeeper, err)
		}
	}
	st.watermarks.setCommitted(acked)
	return nil
}

// checkForChanges reads the source topics and the keeper, and returns an error if the stream must be opened
// again. It uses the same data to update the watermark of other ingests' partitions, and to align the
// partitions.
func (st *stream) checkForChanges(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listedAt := time.Now()
	topics, err := kafkaconn.SourceTopics(ctx, st.kafka, st.cfg)
	if err != nil {
		return err
	}
	stored, pausedSince, err := st.storedOffsets(ctx, topics.Names())
	if err != nil {
		return err
	}
	if !proto.Equal(pausedSince, st.progress.pausedSince) {
		return errPauseChanged
	}
	for p, state := range st.progress.owned {
		if topics[p.Topic].ID != state.topicID {
			return errTopicChanged(p.Topic)
		}
		if resume.Outdated(state.opened, stored[p], state.halt != nil) {
			return errOffsetsMoved
		}
	}
	if st.rebuilds.targetsReached(topics, stored) {
		return errRebuilt
	}
	st.updateOthersWatermark(ctx, listedAt, topics, stored)
	if err := st.align(ctx, topics, stored); err != nil {
		return err
	}
	return st.checkLookupWriters(ctx, st.rebuilds.lookupWriters)
}

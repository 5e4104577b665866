package publisher

import (
	"context"
	"errors"
	"slices"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/sinks/kafkasink"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// awaitMarkersDelay is how long a stream may be idle before the stream checks that Kafka has completed the last transaction.
const awaitMarkersDelay = time.Second

// committer is the state of commitLoop.
type committer struct {
	*stream
	// current takes new batches. committing is the previous round while its commit runs, and nil otherwise.
	current    round
	committing *endedRound
	// throttleLog keeps a long throttle from filling the log.
	throttleLog logs.RepeatedError
}

// commitLoop writes batches to Kafka in rounds, and acks each round once the round is committed. A round is one Kafka transaction.
//
// The Kafka writer sends and commits in a background job, one job at a time. Meanwhile this loop adds
// batches to the next round, up to a limit in bytes. So a slow commit makes the rounds larger, and does not hold up small batches.
func (s *stream) commitLoop(ctx context.Context, in <-chan *sink.Batch) error {
	c := &committer{stream: s, current: round{interval: s.cfg.Kafka.CommitInterval.AsDuration()}}
	err := c.run(ctx, in)
	if err != nil && c.committing != nil {
		c.adjustLimit(&c.committing.round, c.committing.start, true)
	} else if err != nil && !c.current.empty() {
		c.adjustLimit(&c.current, c.current.start, true)
	}
	return s.kafkaWriter.ExplainError(err)
}

func (c *committer) run(ctx context.Context, in <-chan *sink.Batch) error {
	idle := time.NewTimer(awaitMarkersDelay)
	commitDue := time.NewTimer(0)
	commitDue.Stop()
	draining := c.draining
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.kafkaWriter.ConnectionFailed():
			return c.kafkaWriter.ConnectionErr()
		case <-c.kafkaWriter.JobDone():
			err = c.finishJob(ctx)
		case <-idle.C:
			if c.current.empty() && c.committing == nil {
				err = c.kafkaWriter.AwaitMarkers(ctx)
			} else {
				idle.Reset(awaitMarkersDelay)
			}
		case <-draining:
			draining = nil
			err = c.reply(&flowv1.Reply{Kind: &flowv1.Reply_Drain{Drain: &flowv1.Drain{}}})
		case <-commitDue.C:
			// A waiting batch joins the round first, and then sets the timer again.
			c.current.due = !c.current.empty() && (c.current.due || len(in) == 0)
		case b, more := <-in:
			if !more {
				return c.commitAndWait(ctx)
			}
			if err = c.addLateLetters(ctx, b); err != nil {
				return err
			}
			idle.Reset(awaitMarkersDelay)
			commitDue.Reset(c.current.add(b.Sequence, len(b.Data), b.Backlog, time.Now()))
			err = c.kafkaWriter.Write(ctx, b)
			c.queueRoom.Release(queueWeight(b))
		}
		if err == nil {
			err = c.startJob(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// startJob starts to commit the current round if the round is due, or else to send the round's records if there are enough.
// While the previous job is running, startJob waits only if no more batches may be added. That wait is what slows the stream down.
func (c *committer) startJob(ctx context.Context) error {
	roundFull := c.current.bytes >= sharedLimit.bytes()
	if c.kafkaWriter.JobDone() != nil && !roundFull && !c.kafkaWriter.Full() {
		return nil
	}
	if err := c.finishJob(ctx); err != nil {
		return err
	}
	if c.current.due || roundFull {
		c.startCommit()
	} else if c.kafkaWriter.WorthSending() {
		c.kafkaWriter.StartSend()
	}
	return nil
}

// startCommit ends the current round. Every store already holds the round's batches.
func (c *committer) startCommit() {
	c.committing = new(c.current.end(time.Now()))
	c.committing.letters = c.kafkaWriter.TakeLetterCount()
	c.kafkaWriter.StartCommit()
}

// finishJob waits for the Kafka writer's job, if there is one. If the job was a commit, finishJob acks the round's last batch.
func (c *committer) finishJob(ctx context.Context) error {
	if err := c.kafkaWriter.FinishJob(ctx); err != nil || c.committing == nil {
		return err
	}
	r := c.committing
	c.committing = nil
	c.adjustLimit(&r.round, r.ended, false)
	c.current.observeCommit(time.Since(r.ended), c.cfg.Kafka.SessionTimeout.AsDuration())
	c.shared.Committed.Store(r.sequence)
	c.meters.observeCommit(r)
	c.streamErrors.End(c.log, "publishing again")
	return c.reply(&flowv1.Reply{Kind: &flowv1.Reply_Ack{Ack: &flowv1.Ack{Sequence: r.sequence, Stamps: c.stamps.Load()}}})
}

// commitAndWait returns once every batch so far is committed and acked.
func (c *committer) commitAndWait(ctx context.Context) error {
	if err := c.finishJob(ctx); err != nil || c.current.empty() {
		return err
	}
	c.startCommit()
	return c.finishJob(ctx)
}

// addLateLetters sets the batch's Late letters. Package lateletters explains what those are.
func (c *committer) addLateLetters(ctx context.Context, b *sink.Batch) error {
	certain, candidates := c.lateLetters.Find(b)
	if len(candidates) > 0 && !c.lateLetters.Loaded() {
		// Load reads the dead letter topic. An open transaction of this stream would block that read, and might time out meanwhile.
		if err := c.commitAndWait(ctx); err != nil {
			return err
		}
		if err := c.lateLetters.Load(ctx, c.cfg, candidates); err != nil {
			return err
		}
	}
	b.Late = slices.Concat(certain, c.lateLetters.ClaimMissing(candidates))
	return nil
}

// adjustLimit reports a round's cost to the size limit of rounds. Only the part of a throttle that lies after since counts.
// The time before the round's transaction began does not count: the round was then waiting for the previous round, or for that round's throttle.
func (c *committer) adjustLimit(r *round, since time.Time, failed bool) {
	now, throttledUntil, began := time.Now(), c.kafkaWriter.ThrottledUntil(), c.kafkaWriter.TransactionStart()
	if began.Before(r.start) {
		began = r.start
	}
	cost := roundCost{bytes: r.bytes, took: now.Sub(began), throttle: min(throttledUntil.Sub(since), throttledUntil.Sub(began)), failed: failed}
	sharedLimit.adjust(cost, c.cfg.Kafka.SessionTimeout.AsDuration(), now)
	if throttledUntil.After(began) {
		c.throttleLog.Warn(c.log, "Kafka throttles the producer", errors.New("over the quota "+kafkasink.DescribeQuota(c.cfg)))
	} else if now.Sub(throttledUntil) > quotaWindow {
		c.throttleLog.End(c.log, "Kafka no longer throttles the producer")
	}
}

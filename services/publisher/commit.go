package publisher

import (
	"context"
	"errors"
	"slices"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/sinks/kafkasink"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// awaitMarkersDelay is how long a stream may be idle before the stream checks that Kafka has completed the last transaction.
const awaitMarkersDelay = time.Second

// commitLoop writes batches to Kafka in rounds, and acks each round once the round is committed. A round is one Kafka transaction.
func (s *stream) commitLoop(ctx context.Context, in <-chan *sink.Batch) error {
	r := &round{interval: s.cfg.Kafka.CommitInterval.AsDuration()}
	err := s.runRounds(ctx, r, in)
	if err != nil && !r.empty() {
		s.adjustLimit(r, r.start, true)
	}
	return s.kafkaWriter.ExplainError(err)
}

func (s *stream) runRounds(ctx context.Context, r *round, in <-chan *sink.Batch) error {
	idle := time.NewTimer(awaitMarkersDelay)
	commitDue := time.NewTimer(0)
	commitDue.Stop()
	draining := s.draining
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.kafkaWriter.ConnectionFailed():
			return s.kafkaWriter.ConnectionErr()
		case <-idle.C:
			if r.empty() {
				err = s.kafkaWriter.AwaitMarkers(ctx)
			} else {
				idle.Reset(awaitMarkersDelay)
			}
		case <-draining:
			draining = nil
			err = s.reply(&flowv1.Reply{Kind: &flowv1.Reply_Drain{Drain: &flowv1.Drain{}}})
		case <-commitDue.C:
			if len(in) == 0 { // A waiting batch joins the round first, and then sets the timer again.
				err = s.endRound(ctx, r)
			}
		case b, more := <-in:
			if !more {
				return s.endRound(ctx, r)
			}
			if err = s.addLateLetters(ctx, r, b); err != nil {
				return err
			}
			if r.empty() {
				if err = s.beginRound(ctx, r); err != nil {
					return err
				}
			}
			idle.Reset(awaitMarkersDelay)
			size := len(b.Data)
			if err = s.kafkaWriter.Write(ctx, b); err != nil {
				return err
			}
			wait, full := r.add(b.Sequence, size, b.Backlog, time.Now())
			if commitDue.Reset(wait); full {
				err = s.endRound(ctx, r)
			}
		}
		if err != nil {
			return err
		}
	}
}

// addLateLetters sets the batch's Late letters. Package lateletters explains what those are.
func (s *stream) addLateLetters(ctx context.Context, r *round, b *sink.Batch) error {
	certain, candidates := s.lateLetters.Find(b)
	if len(candidates) > 0 && !s.lateLetters.Loaded() {
		// Load reads the dead letter topic. An open transaction of this stream would block that read, and might time out meanwhile.
		if err := s.endRound(ctx, r); err != nil {
			return err
		}
		if err := s.lateLetters.Load(ctx, s.cfg, candidates); err != nil {
			return err
		}
	}
	b.Late = slices.Concat(certain, s.lateLetters.ClaimMissing(candidates))
	return nil
}

// beginRound waits for the end of a throttle before the transaction begins, so that the wait does not count against the transaction's timeout.
func (s *stream) beginRound(ctx context.Context, r *round) error {
	if wait := time.Until(s.kafkaWriter.ThrottledUntil()); wait > 0 {
		select {
		case <-time.After(wait):
		case <-s.kafkaWriter.ConnectionFailed():
			return s.kafkaWriter.ConnectionErr()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if r.maxBytes = sharedLimit.bytes(); r.maxBytes < maxRoundBytes {
		s.kafkaWriter.UseLargestBuffer()
	}
	r.start = time.Now()
	return nil
}

// endRound commits the round's transaction, and then acks the round's last batch. Every store already holds these batches.
func (s *stream) endRound(ctx context.Context, r *round) error {
	if r.empty() {
		return nil
	}
	began := time.Now()
	if err := s.kafkaWriter.Commit(ctx); err != nil {
		return err
	}
	s.adjustLimit(r, began, false)
	s.shared.Committed.Store(r.sequence)
	s.meters.observeCommit(r, began, s.kafkaWriter.TakeLetterCount())
	s.streamErrors.End(s.log, "publishing again")
	return s.reply(&flowv1.Reply{Kind: &flowv1.Reply_Ack{Ack: &flowv1.Ack{Sequence: r.end(began), Stamps: s.stamps.Load()}}})
}

// adjustLimit reports the round's cost to the size limit of rounds. Only the part of a throttle that lies after since counts.
func (s *stream) adjustLimit(r *round, since time.Time, failed bool) {
	now, throttledUntil := time.Now(), s.kafkaWriter.ThrottledUntil()
	cost := roundCost{bytes: r.bytes, took: now.Sub(r.start), throttle: throttledUntil.Sub(since), failed: failed}
	sharedLimit.adjust(cost, s.cfg.Kafka.SessionTimeout.AsDuration(), now)
	if throttledUntil.After(r.start) {
		r.throttleLog.Warn(s.log, "Kafka throttles the producer", errors.New("over the quota "+kafkasink.DescribeQuota(s.cfg)))
	} else if now.Sub(throttledUntil) > quotaWindow {
		r.throttleLog.End(s.log, "Kafka no longer throttles the producer")
	}
}

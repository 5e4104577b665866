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

// confirmDelay is how long a stream may be idle before it makes sure that Kafka has completed its last transaction.
const confirmDelay = time.Second

// commit writes batches to Kafka in rounds, and acks each round once it is committed.
func (s *stream) commit(ctx context.Context, in <-chan *sink.Batch) error {
	r := &round{interval: s.cfg.Kafka.CommitInterval.AsDuration()}
	err := s.runRounds(ctx, r, in)
	if err != nil && !r.empty() {
		s.adjustLimit(r, r.start, true)
	}
	return s.kafkaSink.Explain(err)
}

func (s *stream) runRounds(ctx context.Context, r *round, in <-chan *sink.Batch) error {
	idle := time.NewTimer(confirmDelay)
	due := time.NewTimer(0)
	due.Stop()
	draining := s.draining
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.kafkaSink.Broken():
			return s.kafkaSink.Err()
		case <-idle.C:
			if r.empty() {
				err = s.kafkaSink.Confirm(ctx)
			} else {
				idle.Reset(confirmDelay)
			}
		case <-draining:
			draining = nil
			err = s.reply(&flowv1.Reply{Kind: &flowv1.Reply_Drain{Drain: &flowv1.Drain{}}})
		case <-due.C:
			if len(in) == 0 { // Else the next batch decides.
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
			idle.Reset(confirmDelay)
			size := len(b.Data)
			if err = s.kafkaSink.Write(ctx, b); err != nil {
				return err
			}
			wait, full := r.add(b.Sequence, size, b.Backlog, time.Now())
			if due.Reset(wait); full {
				err = s.endRound(ctx, r)
			}
		}
		if err != nil {
			return err
		}
	}
}

// addLateLetters gives a batch the dead letters that Kafka's mark doesn't account for.
func (s *stream) addLateLetters(ctx context.Context, r *round, b *sink.Batch) error {
	certain, candidates := s.late.Find(b)
	if len(candidates) > 0 && !s.late.Loaded() {
		// The stream's own open transaction would hold up the reading, and might time out meanwhile.
		if err := s.endRound(ctx, r); err != nil {
			return err
		}
		if err := s.late.Load(ctx, s.cfg, candidates); err != nil {
			return err
		}
	}
	b.Late = slices.Concat(certain, s.late.Missing(candidates))
	return nil
}

// beginRound waits out a throttle before the transaction begins, so that the wait does not count against its timeout.
func (s *stream) beginRound(ctx context.Context, r *round) error {
	if wait := time.Until(s.kafkaSink.ThrottledUntil()); wait > 0 {
		select {
		case <-time.After(wait):
		case <-s.kafkaSink.Broken():
			return s.kafkaSink.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if r.maxBytes = sharedLimit.bytes(); r.maxBytes < maxRoundBytes {
		s.kafkaSink.SendAtOnce()
	}
	r.start = time.Now()
	return nil
}

// adjustLimit counts the round's cost, with the throttle that lasted beyond the given time.
func (s *stream) adjustLimit(r *round, since time.Time, failed bool) {
	now, throttledUntil := time.Now(), s.kafkaSink.ThrottledUntil()
	cost := roundCost{bytes: r.bytes, took: now.Sub(r.start), throttle: throttledUntil.Sub(since), failed: failed}
	sharedLimit.adjust(cost, s.cfg.Kafka.SessionTimeout.AsDuration(), now)
	if throttledUntil.After(r.start) {
		r.throttling.Warn(s.log, "Kafka throttles the producer", errors.New("over the quota "+kafkasink.Quota(s.cfg)))
	} else if now.Sub(throttledUntil) > quotaWindow {
		r.throttling.End(s.log, "Kafka no longer throttles the producer")
	}
}

func (s *stream) endRound(ctx context.Context, r *round) error {
	if r.empty() {
		return nil
	}
	began := time.Now()
	if err := s.kafkaSink.Commit(ctx); err != nil {
		return err
	}
	s.adjustLimit(r, began, false)
	s.committed.Store(r.sequence)
	s.meters.committed(r, began, s.kafkaSink.TakeLetterCount())
	s.trouble.End(s.log, "publishing again")
	return s.reply(&flowv1.Reply{Kind: &flowv1.Reply_Ack{Ack: &flowv1.Ack{Sequence: r.end(began), Stamps: s.stamps.Load()}}})
}

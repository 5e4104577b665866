package publisher

import (
	"context"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/publisher/sink"
)

// commit writes batches to Kafka in rounds, and acks each round once it is committed.
func (s *stream) commit(ctx context.Context, in <-chan *sink.Batch) error {
	r := round{interval: s.cfg.Kafka.CommitInterval.AsDuration()}
	due := time.NewTimer(0)
	due.Stop()
	draining := s.draining
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-draining:
			draining = nil
			err = s.reply(&flowv1.Reply{Kind: &flowv1.Reply_Drain{Drain: &flowv1.Drain{}}})
		case <-due.C:
			if len(in) == 0 { // Else the next batch decides.
				err = s.endRound(ctx, &r)
			}
		case b, more := <-in:
			if !more {
				return s.endRound(ctx, &r)
			}
			size := len(b.Data)
			if err = s.kafkaSink.Write(ctx, b); err != nil {
				return err
			}
			wait, full := r.add(b.Sequence, size, b.Backlog, time.Now())
			if due.Reset(wait); full {
				err = s.endRound(ctx, &r)
			}
		}
		if err != nil {
			return err
		}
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
	s.committed.Store(r.sequence)
	s.meters.committed(r, began, s.kafkaSink.TakeLetterCount())
	s.trouble.End(s.log, "publishing again")
	return s.reply(&flowv1.Reply{Kind: &flowv1.Reply_Ack{Ack: &flowv1.Ack{Sequence: r.end(began)}}})
}

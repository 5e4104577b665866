package sink

import (
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Reject turns a write into a dead letter. The detail must hold no row contents.
func (b *Batch) Reject(w *Write, reason, detail string) {
	b.Rejected = append(b.Rejected, w.Letter(reason, detail))
	if w.Destination.GetKafka() != nil {
		if b.refused == nil {
			b.refused = map[int]bool{}
		}
		b.refused[w.Index] = true
	}
}

// Letter returns a dead letter for the write's route, sink and source record.
func (w *Write) Letter(reason, detail string) deadletter.Letter {
	to := w.Destination
	return deadletter.Letter{
		Reason: reason, Detail: detail, Route: to.Route, Source: w.Source, Offset: w.Offset, Omitted: to.Masked,
		Sink: mark.SinkOf(to), Rows: deadletter.List(to.GetDeadLetter().GetRows()),
	}
}

// RouterLetter returns the dead letter that the write is, without the original record.
func (w *Write) RouterLetter() deadletter.Letter {
	dead := w.Destination.GetDeadLetter()
	return w.Letter(dead.Reason, dead.Detail)
}

// FailedFor returns a test for the dead letters of routes that write to a sink.
func FailedFor(sink string) func(*flowv1.Destination) bool {
	return func(d *flowv1.Destination) bool { return slices.Contains(d.GetDeadLetter().GetSinks(), sink) }
}

// PendingLetter is a dead letter that a store has moved its mark past.
type PendingLetter struct {
	deadletter.Letter
	// KafkaTimeline is the timeline on which Kafka was going to commit the letter with its record. It is 0 if Kafka had passed the record already.
	KafkaTimeline int64
}

// origin is a record as one route saw it.
type origin struct {
	source mark.Partition
	offset int64
	route  string
}

// yield is what a route made of a record.
type yield struct {
	failedRows deadletter.List
	// refused are places among its kafkaOutputs.
	kafkaOutputs int
	refused      []int
}

// Letters returns one letter for each record, route and sink in Rejected. Each
// says what was delivered in spite of it, which a replay must leave out.
func (b *Batch) Letters() (letters []deadletter.Letter) {
	if len(b.Rejected) == 0 {
		return nil
	}
	yields := b.yields()
	type refusal struct {
		origin
		sink string
	}
	seen := map[refusal]bool{}
	for _, l := range b.Rejected {
		r := refusal{origin{l.Source, l.Offset, l.Route}, l.Sink}
		if seen[r] {
			continue
		}
		seen[r] = true
		y := yields[r.origin]
		if l.Rows = y.failedRows; l.Sink == mark.Kafka && len(y.refused) < y.kafkaOutputs {
			l.Outputs, l.OutputCount = deadletter.ListOf(y.refused), y.kafkaOutputs
		}
		letters = append(letters, l)
	}
	return letters
}

func (b *Batch) yields() map[origin]*yield {
	yields := map[origin]*yield{}
	for _, l := range b.Rejected {
		yields[origin{l.Source, l.Offset, l.Route}] = &yield{}
	}
	for w := range b.From(nil) {
		switch y := yields[origin{w.Source, w.Offset, w.Destination.Route}]; {
		case y == nil:
		case w.Destination.GetDeadLetter() != nil:
			y.failedRows = deadletter.List(w.Destination.GetDeadLetter().Rows)
		case w.Destination.GetKafka() != nil:
			if b.refused[w.Index] {
				y.refused = append(y.refused, y.kafkaOutputs)
			}
			y.kafkaOutputs++
		}
	}
	return yields
}

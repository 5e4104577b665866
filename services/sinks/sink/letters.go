package sink

import (
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Reject turns a write into a dead letter. The detail must hold no row contents.
func (b *Batch) Reject(w *Write, reason, detail string) {
	b.Rejected = append(b.Rejected, w.RejectionLetter(reason, detail))
	if w.Destination.GetKafka() != nil {
		if b.rejectedByKafka == nil {
			b.rejectedByKafka = map[int]bool{}
		}
		b.rejectedByKafka[w.Index] = true
	}
}

// RejectionLetter returns a dead letter that names the write's route, sink and source record.
func (w *Write) RejectionLetter(reason, detail string) deadletter.Letter {
	to := w.Destination
	return deadletter.Letter{
		Reason: reason, Detail: detail, Route: to.Route, Source: w.Source, Offset: w.Offset, Omitted: to.Masked,
		Sink: mark.SinkOf(to), Rows: deadletter.List(to.GetDeadLetter().GetRows()),
	}
}

// RouterLetter converts a write whose destination is a dead letter of the router. The result lacks the source record.
func (w *Write) RouterLetter() deadletter.Letter {
	dead := w.Destination.GetDeadLetter()
	return w.RejectionLetter(dead.Reason, dead.Detail)
}

// IsLetterFor returns a filter for SelectWrites. The filter selects the router's dead letters for routes that write to the named sink.
func IsLetterFor(sink string) func(*flowv1.Destination) bool {
	return func(d *flowv1.Destination) bool { return slices.Contains(d.GetDeadLetter().GetSinks(), sink) }
}

// PendingLetter is a dead letter whose record a store's mark has passed, and that Kafka may not have committed.
type PendingLetter struct {
	deadletter.Letter
	// KafkaTimeline is the timeline on which Kafka was going to commit the letter, together with
	// the record's facts. It is 0 if Kafka's mark had already passed the record.
	KafkaTimeline int64
}

// recordRoute identifies one source record in one route.
type recordRoute struct {
	source mark.Partition
	offset int64
	route  string
}

// routeResult sums up the writes that one route made of one source record.
type routeResult struct {
	// failedRows are the rows on which the route failed in the router.
	failedRows deadletter.List
	// kafkaOutputs counts the writes to Kafka, and rejectedOutputs has the indexes of those that Kafka refused.
	kafkaOutputs    int
	rejectedOutputs []int
}

// RejectionLetters merges Rejected into one letter for each source record, route and sink. The first rejection gives the reason.
// Each letter also says which rows and outputs it does not stand for, because a replay must not write those again.
func (b *Batch) RejectionLetters() (letters []deadletter.Letter) {
	if len(b.Rejected) == 0 {
		return nil
	}
	results := b.rejectedResults()
	type letterKey struct {
		recordRoute
		sink string
	}
	seen := map[letterKey]bool{}
	for _, l := range b.Rejected {
		key := letterKey{recordRoute{l.Source, l.Offset, l.Route}, l.Sink}
		if seen[key] {
			continue
		}
		seen[key] = true
		result := results[key.recordRoute]
		if l.Rows = result.failedRows; l.Sink == mark.Kafka && len(result.rejectedOutputs) < result.kafkaOutputs {
			l.Outputs, l.OutputCount = deadletter.ListOf(result.rejectedOutputs), result.kafkaOutputs
		}
		letters = append(letters, l)
	}
	return letters
}

// rejectedResults returns the result of each record and route that has a rejected write.
func (b *Batch) rejectedResults() map[recordRoute]*routeResult {
	results := map[recordRoute]*routeResult{}
	for _, l := range b.Rejected {
		results[recordRoute{l.Source, l.Offset, l.Route}] = &routeResult{}
	}
	for w := range b.WritesFrom(nil) {
		switch result := results[recordRoute{w.Source, w.Offset, w.Destination.Route}]; {
		case result == nil:
		case w.Destination.GetDeadLetter() != nil:
			result.failedRows = deadletter.List(w.Destination.GetDeadLetter().Rows)
		case w.Destination.GetKafka() != nil:
			if b.rejectedByKafka[w.Index] {
				result.rejectedOutputs = append(result.rejectedOutputs, result.kafkaOutputs)
			}
			result.kafkaOutputs++
		}
	}
	return results
}

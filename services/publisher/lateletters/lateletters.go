// Package lateletters finds the dead letters that Kafka's mark doesn't account for.
//
// As a rule a letter is committed with its record's facts, so the mark makes it
// exactly-once. Two kinds come apart from that:
//
//   - A store reads records again that Kafka has passed, in a rebuild or after a seek, and a route fails on one.
//   - Redis has passed a failed record, and the stream ended before Kafka had the letter.
//
// Such a letter is written unless the topic has an open letter for the same failure.
package lateletters

import (
	"context"
	"fmt"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// Finder serves one stream. Only Load does I/O.
type Finder struct {
	topicIDs map[string]string
	// starts is where each sink began, by the sink's name.
	starts sink.Starts
	// open has, for each failure, the OnlySinks of its open letters. It is nil until Load.
	open map[failure][][]string
}

// failure is what two letters share if they stand for the same rows.
type failure struct {
	source      mark.Partition
	offset      int64
	route, sink string
	rows        deadletter.List
	// formerTopicID is set if the source topic has been created again since.
	formerTopicID string
}

func (f *Finder) failureOf(l deadletter.Letter) failure {
	same := failure{source: l.Source, offset: l.Offset, route: l.Route, sink: l.Sink, rows: l.Rows}
	if !f.ofCurrentTopic(l) {
		same.formerTopicID = l.TopicID
	}
	return same
}

// NewFinder returns a Finder for a stream whose sinks began at starts.
func NewFinder(open *flowv1.Open, starts sink.Starts) *Finder {
	return &Finder{topicIDs: deadletter.TopicIDs(open.Partitions), starts: starts}
}

func (f *Finder) passed(sinkName string, l deadletter.Letter) bool {
	start, isSink := f.starts[sinkName][l.Source]
	return !isSink || l.Offset < start.Offset
}

func (f *Finder) ofCurrentTopic(l deadletter.Letter) bool {
	return mark.MayBeSameTopic(l.TopicID, f.topicIDs[l.Source.Topic])
}

// Find returns a batch's late letters: those that the topic can't have, and those that it may have.
func (f *Finder) Find(b *sink.Batch) (certain, candidates []deadletter.Letter) {
	// usual has the failures whose letters Kafka commits with the batch.
	usual := map[failure]bool{}
	isLetter := func(d *flowv1.Destination) bool { return d.GetDeadLetter() != nil }
	for _, w := range sink.SelectWrites([]*sink.Batch{b}, nil, isLetter) {
		l := w.RouterLetter()
		if !f.passed(mark.Kafka, l) {
			usual[f.failureOf(l)] = true
			continue
		}
		l.OnlySinks = slices.DeleteFunc(slices.Clone(w.Destination.GetDeadLetter().Sinks), func(name string) bool { return f.passed(name, l) })
		if len(l.OnlySinks) > 0 {
			candidates = append(candidates, l)
		}
	}
	for _, l := range b.RejectionLetters() {
		if f.passed(mark.Kafka, l) {
			candidates = append(candidates, l)
		}
	}
	for _, pending := range b.Pending {
		l := pending.Letter
		if l.Sink == "" {
			l.OnlySinks = []string{mark.Redis}
		}
		switch {
		case !f.ofCurrentTopic(l):
			l.Omitted = true // The offset now holds another record.
			candidates = append(candidates, l)
		case usual[f.failureOf(l)]:
		case pending.KafkaTimeline != f.starts[mark.Kafka][l.Source].Timeline:
			candidates = append(candidates, l)
		case !f.passed(mark.Kafka, l): // On one timeline, Kafka passes the record only together with the letter.
			certain = append(certain, l)
		}
	}
	return certain, candidates
}

// Loaded says whether Load has run.
func (f *Finder) Loaded() bool { return f.open != nil }

// Load reads the dead letter topic for the open letters that the stream may meet again. first are the stream's first candidates.
func (f *Finder) Load(ctx context.Context, cfg *config.Config, first []deadletter.Letter) error {
	lowest := f.starts.Lowest()
	for _, l := range first {
		if offset, found := lowest[l.Source]; !found || l.Offset < offset {
			lowest[l.Source] = l.Offset
		}
	}
	f.open = map[failure][][]string{}
	return deadletter.WithReader(ctx, cfg, func(reader *deadletter.Reader) error {
		for _, span := range reader.Spans {
			err := reader.Read(ctx, span, func(l *deadletter.Stored) error {
				if from, read := lowest[l.Source]; read && l.Offset >= from && !l.Replayed() {
					f.add(l.Letter)
				}
				return nil
			})
			if err != nil {
				return fmt.Errorf("looking for earlier dead letters: %w", err)
			}
		}
		return nil
	})
}

func (f *Finder) add(l deadletter.Letter) {
	f.open[f.failureOf(l)] = append(f.open[f.failureOf(l)], l.OnlySinks)
}

// Missing returns the candidates that no open letter stands for, and takes them as written.
func (f *Finder) Missing(candidates []deadletter.Letter) (missing []deadletter.Letter) {
	for _, l := range candidates {
		// The letter of a record that could not be read is for every route.
		unread := deadletter.Letter{Source: l.Source, TopicID: l.TopicID, Offset: l.Offset}
		open := slices.Concat(f.open[f.failureOf(l)], f.open[f.failureOf(unread)])
		covered := len(open) > 0
		if l.Sink == "" {
			l.OnlySinks = slices.DeleteFunc(slices.Clone(l.OnlySinks), func(name string) bool {
				return slices.ContainsFunc(open, func(only []string) bool { return len(only) == 0 || slices.Contains(only, name) })
			})
			covered = len(l.OnlySinks) == 0
		}
		if !covered {
			f.add(l)
			missing = append(missing, l)
		}
	}
	return missing
}

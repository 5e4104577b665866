// Package lateletters finds the dead letters for which Kafka's mark does not show whether they were written.
//
// As a rule, a letter is committed in the transaction that moves Kafka's mark past
// the letter's record, so the letter is written exactly once. There are two exceptions:
//
//   - A store rereads records that Kafka's mark has passed, in a rebuild or after a seek, and a route fails on such a record.
//   - Redis's mark has passed a failed record, and the stream ended before Kafka had the letter. The letter waits in Redis's outbox.
//
// Such a letter is written unless the dead letter topic has an open letter for the same failure.
// A letter is open until it has been replayed successfully.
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

// Finder finds the late letters of one stream. For each batch, call Find, and pass the candidates to ClaimMissing.
// Call Load before ClaimMissing gets its first candidate. Only Load does I/O.
type Finder struct {
	// topicIDs has the current id of each source topic, by the topic's name.
	topicIDs map[string]string
	// starts has the positions at which each sink began this stream.
	starts sink.Starts
	// openLetters has one entry for each open letter of a failure. The entry is the letter's OnlySinks. The map is nil until Load is called.
	openLetters map[failureKey][][]string
}

// failureKey identifies a failure. Two letters have the same key if they report the same rows of the same record, for the same route and sink.
type failureKey struct {
	source      mark.Partition
	offset      int64
	route, sink string
	rows        deadletter.List
	// formerTopicID is the letter's topic id if the source topic was recreated after the failure, and is empty otherwise.
	formerTopicID string
}

func (f *Finder) keyOf(l deadletter.Letter) failureKey {
	key := failureKey{source: l.Source, offset: l.Offset, route: l.Route, sink: l.Sink, rows: l.Rows}
	if !f.isFromCurrentTopic(l) {
		key.formerTopicID = l.TopicID
	}
	return key
}

// NewFinder returns a Finder for a stream whose sinks began at starts.
func NewFinder(open *flowv1.Open, starts sink.Starts) *Finder {
	return &Finder{topicIDs: deadletter.TopicIDs(open.Partitions), starts: starts}
}

// startedAfter says whether the sink began this stream after the letter's record, and so skips the record.
// It also returns true if the sink has no start in the record's partition.
func (f *Finder) startedAfter(sinkName string, l deadletter.Letter) bool {
	start, hasStart := f.starts[sinkName][l.Source]
	return !hasStart || l.Offset < start.Offset
}

func (f *Finder) isFromCurrentTopic(l deadletter.Letter) bool {
	return mark.MayBeSameTopic(l.TopicID, f.topicIDs[l.Source.Topic])
}

// Find returns a batch's late letters in two lists. The dead letter topic cannot have the certain letters yet,
// so they must be written. The topic may already have the candidates.
func (f *Finder) Find(b *sink.Batch) (certain, candidates []deadletter.Letter) {
	// committedWithBatch has the failures whose letters are not late: Kafka commits those letters with the batch.
	committedWithBatch := map[failureKey]bool{}
	isLetter := func(d *flowv1.Destination) bool { return d.GetDeadLetter() != nil }
	for _, w := range sink.SelectWrites([]*sink.Batch{b}, nil, isLetter) {
		l := w.RouterLetter()
		if !f.startedAfter(mark.Kafka, l) {
			committedWithBatch[f.keyOf(l)] = true
			continue
		}
		// Only the sinks that are reading the record in this stream lack the route's outputs.
		l.OnlySinks = slices.DeleteFunc(slices.Clone(w.Destination.GetDeadLetter().Sinks), func(name string) bool { return f.startedAfter(name, l) })
		if len(l.OnlySinks) > 0 {
			candidates = append(candidates, l)
		}
	}
	for _, l := range b.RejectionLetters() {
		if f.startedAfter(mark.Kafka, l) {
			candidates = append(candidates, l)
		}
	}
	for _, pending := range b.Pending {
		l := pending.Letter
		if l.Sink == "" {
			l.OnlySinks = []string{mark.Redis}
		}
		switch {
		case !f.isFromCurrentTopic(l):
			l.Omitted = true // The source topic was recreated, so the offset no longer holds the letter's record.
			candidates = append(candidates, l)
		case committedWithBatch[f.keyOf(l)]: // The router has sent the same letter again.
		case pending.KafkaTimeline != f.starts[mark.Kafka][l.Source].Timeline: // Kafka's mark on another timeline does not show whether the letter was committed.
			candidates = append(candidates, l)
		case !f.startedAfter(mark.Kafka, l): // On the same timeline, Kafka's mark passes the record only in the transaction that commits the letter.
			certain = append(certain, l)
		}
	}
	return certain, candidates
}

// Loaded says whether Load has run.
func (f *Finder) Loaded() bool { return f.openLetters != nil }

// Load reads the dead letter topic, and remembers the open letters whose failures this stream may see again.
// firstCandidates are the stream's first candidates. Letters from the outbox may be for records below every sink's start.
func (f *Finder) Load(ctx context.Context, cfg *config.Config, firstCandidates []deadletter.Letter) error {
	lowest := f.starts.Lowest()
	for _, l := range firstCandidates {
		if offset, found := lowest[l.Source]; !found || l.Offset < offset {
			lowest[l.Source] = l.Offset
		}
	}
	f.openLetters = map[failureKey][][]string{}
	return deadletter.WithReader(ctx, cfg, func(reader *deadletter.Reader) error {
		for _, span := range reader.Spans {
			err := reader.Read(ctx, span, func(l *deadletter.StoredLetter) error {
				if from, inStream := lowest[l.Source]; inStream && l.Offset >= from && !l.Replayed() {
					f.addOpenLetter(l.Letter)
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

func (f *Finder) addOpenLetter(l deadletter.Letter) {
	f.openLetters[f.keyOf(l)] = append(f.openLetters[f.keyOf(l)], l.OnlySinks)
}

// ClaimMissing returns the candidates that no open letter covers. It records them as open letters, so the caller must write them.
// A returned letter from the router lists only the sinks that no open letter covers.
func (f *Finder) ClaimMissing(candidates []deadletter.Letter) (missing []deadletter.Letter) {
	for _, l := range candidates {
		// A letter without a route is for a record that could not be read. Such a letter covers every route.
		unreadable := deadletter.Letter{Source: l.Source, TopicID: l.TopicID, Offset: l.Offset}
		open := slices.Concat(f.openLetters[f.keyOf(l)], f.openLetters[f.keyOf(unreadable)])
		covered := len(open) > 0
		if l.Sink == "" {
			l.OnlySinks = slices.DeleteFunc(slices.Clone(l.OnlySinks), func(name string) bool {
				return slices.ContainsFunc(open, func(only []string) bool { return len(only) == 0 || slices.Contains(only, name) })
			})
			covered = len(l.OnlySinks) == 0
		}
		if !covered {
			f.addOpenLetter(l)
			missing = append(missing, l)
		}
	}
	return missing
}

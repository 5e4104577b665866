package deadletters

import (
	"context"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// routeLetters routes each letter's record, and returns an item with an attempt for each letter.
// maxOmittedBytes limits the size of the records that the letters leave out.
func (j *replayJob) routeLetters(ctx context.Context, letters []*deadletter.StoredLetter, maxOmittedBytes int) ([]*replayItem, error) {
	items := make([]*replayItem, len(letters))
	for i, l := range letters {
		record := route.Record{RecordID: recordIDOf(l), Timestamp: l.Time.UnixMilli(), Key: l.Key, Value: l.Value}
		items[i] = &replayItem{StoredLetter: l, record: record, attempt: j.failIfUnroutable(l)}
	}
	err := j.readSourceRecords(ctx, items, maxOmittedBytes, "the letter leaves it out", func(item *replayItem) bool { return item.attempt == nil && item.Omitted })
	if err != nil {
		return nil, err
	}
	siblings, err := j.readSiblings(ctx, letters)
	if err != nil {
		return nil, err
	}
	topics, err := kafkaconn.SourceTopics(ctx, j.reader.Client, j.Config)
	if err != nil {
		return nil, err
	}
	for _, item := range items {
		if item.attempt != nil {
			continue
		}
		state := j.State.NewReplayState(item.Letter, topics[item.Source.Topic].ID, j.replayedRoutes(item.StoredLetter))
		analysis, err := j.plan.Analyze(ctx, item.record, state)
		if err != nil {
			return nil, err
		}
		item.attempt = chooseWrites(newLetterContext(item.StoredLetter, siblings[item.record.RecordID]), analysis)
	}
	// The scan for later writes needs the record's own timestamp, and a source that still has everything after the record.
	return items, j.readSourceRecords(ctx, items, math.MaxInt, "a newer row may be stored", func(item *replayItem) bool { return item.attempt.overwrites() && !item.fromSource })
}

// readSiblings returns, for the record of each given letter, all letters of that record that may have held back a route.
// It reads the whole dead letter topic, but only if some route names the route of a given letter in `unless`.
func (j *replayJob) readSiblings(ctx context.Context, letters []*deadletter.StoredLetter) (map[route.RecordID][]*deadletter.StoredLetter, error) {
	found := map[route.RecordID][]*deadletter.StoredLetter{}
	for _, l := range letters {
		if len(j.heldBackBy(l)) > 0 {
			found[recordIDOf(l)] = []*deadletter.StoredLetter{}
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	for _, span := range j.reader.Spans {
		err := j.reader.Read(ctx, span, func(l *deadletter.StoredLetter) error {
			if found[recordIDOf(l)] != nil && mayHoldBack(l.Letter) {
				l.Key, l.Value = nil, nil
				found[recordIDOf(l)] = append(found[recordIDOf(l)], l)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// replayedRoutes lists the routes to which the replay of a letter may write. nil stands for all routes.
func (j *replayJob) replayedRoutes(l *deadletter.StoredLetter) []string {
	if l.Route == "" {
		return nil
	}
	return append(j.heldBackBy(l), l.Route)
}

// heldBackBy lists the routes that a letter's failure may have held back through `unless`.
func (j *replayJob) heldBackBy(l *deadletter.StoredLetter) []string {
	if !mayHoldBack(l.Letter) {
		return nil
	}
	return j.plan.HeldBackBy(l.Route)
}

func recordIDOf(l *deadletter.StoredLetter) route.RecordID {
	return route.RecordID{Source: l.Source, Offset: l.Offset}
}

// failIfUnroutable returns a failed attempt for a letter that cannot be routed at all, and nil for any other letter.
func (j *replayJob) failIfUnroutable(l *deadletter.StoredLetter) *attempt {
	switch {
	case l.Reason == deadletter.ReasonUnknownFormat:
		return failedAttempt(l.Reason, "%s", l.Detail)
	case j.Config.SourceOf(l.Source.Topic) == nil:
		return failedAttempt(reasonUnknownSource, "no source reads topic %.300q any more", l.Source.Topic)
	}
	return nil
}

// readSourceRecords reads the records of the wanted items from the source topics.
// An item whose record is gone fails. why ends the failure's text, and says why the record was needed.
func (j *replayJob) readSourceRecords(ctx context.Context, items []*replayItem, maxBytes int, why string, wanted func(*replayItem) bool) error {
	items = slices.DeleteFunc(slices.Clone(items), func(item *replayItem) bool { return !wanted(item) })
	retained, err := j.retainedItems(ctx, items)
	if err != nil {
		return err
	}
	offsets := map[mark.Partition][]int64{}
	for _, item := range retained {
		offsets[item.Source] = append(offsets[item.Source], item.Offset)
	}
	found, err := kafkaconn.ReadAtMost(ctx, j.Config, offsets, maxBytes)
	if err != nil {
		return err
	}
	for _, item := range retained {
		if record := found[item.Source][item.Offset]; record != nil {
			item.record, item.fromSource = toRouteRecord(record), true
		}
	}
	for _, item := range items {
		if !item.fromSource {
			item.attempt = failedAttempt(reasonSourceGone, "the source no longer has the record, and %s", why)
		}
	}
	return nil
}

// retainedItems returns the items whose offsets the source still has. It leaves out an item whose topic has been recreated since.
func (j *replayJob) retainedItems(ctx context.Context, items []*replayItem) (retained []*replayItem, _ error) {
	byTopic := map[string][]*replayItem{}
	for _, item := range items {
		byTopic[item.Source.Topic] = append(byTopic[item.Source.Topic], item)
	}
	for topic, items := range byTopic {
		id, spans, err := kafkaconn.RetainedSpans(ctx, j.reader.Admin, topic, j.reader.Admin.ListCommittedOffsets)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			if mark.MayBeSameTopic(item.TopicID, deadletter.TopicID(id)) && slices.ContainsFunc(spans, func(s kafkaconn.Span) bool {
				return s.Partition == item.Source && s.From <= item.Offset && item.Offset < s.Until
			}) {
				retained = append(retained, item)
			}
		}
	}
	return retained, nil
}

func toRouteRecord(r *kgo.Record) route.Record {
	id := route.RecordID{Source: mark.Partition{Topic: r.Topic, Number: r.Partition}, Offset: r.Offset}
	return route.Record{RecordID: id, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
}

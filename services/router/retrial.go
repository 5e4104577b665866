package router

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/replay"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// retrial takes one page of letters through one plan.
type retrial struct {
	*server
	reader *deadletter.Reader
	plan   *route.Plan
}

// retried is a letter in a retrial.
type retried struct {
	*deadletter.Stored
	record route.Record
	// fetched says that record is the source's own, with its timestamp.
	fetched bool
	attempt *replay.Attempt
}

// route returns the letters with their attempts.
func (r *retrial) route(ctx context.Context, letters []*deadletter.Stored) ([]*retried, error) {
	cases := make([]*retried, len(letters))
	for i, l := range letters {
		record := route.Record{RecordID: placeOf(l), Timestamp: l.Time.UnixMilli(), Key: l.Key, Value: l.Value}
		cases[i] = &retried{Stored: l, record: record, attempt: r.obstacle(l)}
	}
	err := r.fetch(ctx, cases, "the letter leaves it out", func(c *retried) bool { return c.attempt == nil && c.Omitted })
	if err != nil {
		return nil, err
	}
	siblings, err := r.siblings(ctx, letters)
	if err != nil {
		return nil, err
	}
	topics, err := kafkaconn.SourceTopics(ctx, r.reader.Client, r.cfg)
	if err != nil {
		return nil, err
	}
	for _, c := range cases {
		if c.attempt != nil {
			continue
		}
		record, err := r.plan.Analyze(ctx, c.record, r.stateFor(c.Stored, topics[c.Source.Topic].ID))
		if err != nil {
			return nil, err
		}
		c.attempt = replay.Choose(among(c.Stored, siblings[c.record.RecordID]), record)
	}
	return cases, r.fetch(ctx, cases, "a newer row may be stored", func(c *retried) bool { return c.attempt.Overwrites() && !c.fetched })
}

// siblings returns, for the records of some letters, all letters that may have held back a route.
// It reads the whole topic, but only if a route yields to the route of one of the letters.
func (r *retrial) siblings(ctx context.Context, letters []*deadletter.Stored) (map[route.RecordID][]*deadletter.Stored, error) {
	found := map[route.RecordID][]*deadletter.Stored{}
	for _, l := range letters {
		if len(r.heldBackBy(l)) > 0 {
			found[placeOf(l)] = []*deadletter.Stored{}
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	for _, span := range r.reader.Spans {
		err := r.reader.Read(ctx, span, func(l *deadletter.Stored) error {
			if found[placeOf(l)] != nil && replay.MayHoldBack(l.Letter) {
				l.Key, l.Value = nil, nil
				found[placeOf(l)] = append(found[placeOf(l)], l)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// heldBackBy lists the routes, beside its own, to which the replay of a letter may write.
func (r *retrial) heldBackBy(l *deadletter.Stored) []string {
	if !replay.MayHoldBack(l.Letter) {
		return nil
	}
	return r.plan.HeldBackBy(l.Route)
}

func placeOf(l *deadletter.Stored) route.RecordID {
	return route.RecordID{Source: l.Source, Offset: l.Offset}
}

// among returns the letter as package replay takes it, given the letters with the same source position.
func among(l *deadletter.Stored, siblings []*deadletter.Stored) replay.Letter {
	chosen := replay.Letter{Letter: l.Letter, Delivered: l.Delivered}
	for _, other := range siblings {
		switch {
		case other.Route == l.Route || !mark.MayBeSameTopic(other.TopicID, l.TopicID):
		case other.ID.Compare(l.ID) < 0:
			chosen.Earlier = append(chosen.Earlier, other.Letter)
		default:
			chosen.Later = append(chosen.Later, other.Letter)
		}
	}
	return chosen
}

// obstacle returns a failed attempt for a letter that can't be routed at all.
func (r *retrial) obstacle(l *deadletter.Stored) *replay.Attempt {
	switch {
	case l.Reason == deadletter.ReasonUnknownFormat:
		return replay.Fail(l.Reason, "%s", l.Detail)
	case r.cfg.SourceOf(l.Source.Topic) == nil:
		return replay.Fail(replay.ReasonUnknownSource, "no source reads topic %.300q any more", l.Source.Topic)
	}
	return nil
}

// fetch gives the wanted cases their records from the source, and fails those whose record is gone.
func (r *retrial) fetch(ctx context.Context, cases []*retried, why string, wanted func(*retried) bool) error {
	cases = slices.DeleteFunc(slices.Clone(cases), func(c *retried) bool { return !wanted(c) })
	held, err := r.retained(ctx, cases)
	if err != nil {
		return err
	}
	offsets := map[mark.Partition][]int64{}
	for _, c := range held {
		offsets[c.Source] = append(offsets[c.Source], c.Offset)
	}
	found, err := kafkaconn.ReadAt(ctx, r.cfg, offsets)
	if err != nil {
		return err
	}
	for _, c := range held {
		if record := found[c.Source][c.Offset]; record != nil {
			c.record, c.fetched = looseRecord(record), true
		}
	}
	for _, c := range cases {
		if !c.fetched {
			c.attempt = replay.Fail(replay.ReasonSourceGone, "the source no longer has the record, and %s", why)
		}
	}
	return nil
}

// retained returns the cases whose offsets the source still has, in the topic that the letter was made of.
func (r *retrial) retained(ctx context.Context, cases []*retried) (held []*retried, _ error) {
	byTopic := map[string][]*retried{}
	for _, c := range cases {
		byTopic[c.Source.Topic] = append(byTopic[c.Source.Topic], c)
	}
	for topic, cases := range byTopic {
		id, spans, err := kafkaconn.Spans(ctx, r.reader.Admin, topic, r.reader.Admin.ListCommittedOffsets)
		if err != nil {
			return nil, err
		}
		for _, c := range cases {
			if mark.MayBeSameTopic(c.TopicID, deadletter.TopicID(id)) && slices.ContainsFunc(spans, func(s kafkaconn.Span) bool {
				return s.Partition == c.Source && s.From <= c.Offset && c.Offset < s.Until
			}) {
				held = append(held, c)
			}
		}
	}
	return held, nil
}

// letterState is the pipeline's state as a letter's record meets it.
type letterState struct {
	redisState
	// routes are those that are replayed. None stands for all.
	routes []string
}

// stateFor claims first_seen's keys under a tag of the letter's own. Under its
// partition's, it would take a key from a later record that has been delivered.
// currentID is the id that the source topic has now.
func (r *retrial) stateFor(l *deadletter.Stored, currentID [16]byte) letterState {
	own := tagOf(l.Source, fmt.Append(nil, l.TopicID, "/", l.Offset))
	state := letterState{redisState: r.liveState()}
	state.turn, state.sightings = ready, relay{ready, func() {}}
	state.holders = holders{tags: map[mark.Partition]string{l.Source: own}, partitions: map[string]mark.Partition{own: l.Source}}
	// The record may hold a key from before its topic got an id, or from after.
	for _, id := range []string{l.TopicID, deadletter.TopicID([16]byte{}), deadletter.TopicID(currentID)} {
		if raw, err := hex.DecodeString(id); err == nil && mark.MayBeSameTopic(id, l.TopicID) {
			state.holders.partitions[tagOf(l.Source, raw)] = l.Source
		}
	}
	if l.Route != "" {
		state.routes = append(r.heldBackBy(l), l.Route)
	}
	return state
}

// ClaimFirstSeen claims nothing for the routes that are not replayed.
func (s letterState) ClaimFirstSeen(ctx context.Context, days []*route.FirstSeenDay) error {
	return s.redisState.ClaimFirstSeen(ctx, slices.DeleteFunc(days, func(d *route.FirstSeenDay) bool { return s.routes != nil && !slices.Contains(s.routes, d.Route) }))
}

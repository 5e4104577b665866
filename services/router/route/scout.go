package route

import (
	"context"
	"slices"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// scouted is what first_seen and lookup know of the batch in hand.
type scouted struct {
	// scouting is set during a pass that only gathers their questions.
	scouting   bool
	days       map[dayKey]*day
	wanted     []wantedRow
	wantedKeys []byte
	// rows has the value of each key that was asked, nil for a miss.
	rows map[string][]byte
	// repeated is set when first_seen holds something back.
	repeated bool
}

// asks says whether the route has questions of Redis for each record.
func (r *route) asks() bool { return r.firstSeen != nil || len(r.lookups) > 0 }

func (s *Splitter) bindQuestions(to *target, t *table, op format.Op) {
	r := to.route
	if r.firstSeen != nil {
		to.seenKey, to.repeats = r.firstSeen.key.bind(t, op, keyName), s.tally(countKey{kind: repeatCount, route: r.Name})
	}
	for _, l := range r.lookups {
		l.key = l.key.bind(t, op, keyName)
		to.lookups = append(to.lookups, lookupTarget{l, s.tally(countKey{kind: missCount, route: r.Name, name: l.name})})
	}
}

// scout reads a batch for the questions of first_seen and lookup, and asks them.
// Their answers can't be guessed, and a claim can't be taken back, so this comes before the real pass.
func (s *Splitter) scout(ctx context.Context, batch *Input, state State) error {
	if s.rows == nil {
		s.days, s.rows = map[dayKey]*day{}, map[string][]byte{}
	}
	s.scouting = true
	defer func() { s.scouting = false }()
	for changed := true; changed; { // At most twice: a table is asked about once for a batch.
		clear(s.days)
		clear(s.rows)
		s.wanted, s.wantedKeys = s.wanted[:0], s.wantedKeys[:0]
		_, _, err := s.pass(batch, len(batch.Records))
		if err == nil {
			changed, err = s.askMembers(ctx, state)
		}
		if err != nil {
			return err
		}
	}
	if err := s.askFirstSeen(ctx, state); err != nil {
		return err
	}
	return s.askRows(ctx, state)
}

func (s *Splitter) scoutChange(targets []target) {
	if !slices.ContainsFunc(targets, func(to target) bool { return to.route.asks() }) {
		return
	}
	s.judge(&s.now, targets)
	for i := range targets {
		to := &targets[i]
		if s.route = to.route; !s.now.verdicts[i].taken || to.failure != nil || !s.route.asks() {
			continue
		}
		// The real pass meets the same failures, and reports them.
		if s.route.each == nil {
			_ = s.scoutItem(to)
		} else {
			_ = s.eachItem(&s.now, func() *failure { return s.scoutItem(to) })
		}
	}
}

func (s *Splitter) scoutItem(to *target) *failure {
	at, f := s.sight(to)
	if at.day != nil {
		s.date = at.day.quoted
	}
	if f == nil {
		s.wantRows(to, at)
	}
	return f
}

// position is where the record in hand lies in its batch.
type position struct {
	within *flowv1.Range
	entry  *InputRecord
}

func (p *position) place() RecordID {
	return RecordID{mark.Partition{Topic: p.within.Topic, Number: p.within.Partition}, p.entry.Offset}
}

// timestamp is the record's time in Kafka, or the present for one that has none.
func (p *position) timestamp() int64 {
	if p.entry.Timestamp > 0 {
		return p.entry.Timestamp
	}
	return time.Now().UnixMilli()
}

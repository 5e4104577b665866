package route

import (
	"context"
	"slices"

	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

// prefetched is what first_seen and lookup need from Redis for one input.
type prefetched struct {
	// days holds the claims of first_seen.
	days map[dayKey]*claimDay
	// lookups lists the keys that records may look up. lookupKeys holds the text of those keys, end to end.
	lookups    []pendingLookup
	lookupKeys []byte
	// rows holds the value of each key that was looked up, with nil for a miss.
	rows map[string][]byte
}

func (p *prefetched) reset() {
	if p.rows == nil {
		p.days, p.rows = map[dayKey]*claimDay{}, map[string][]byte{}
	}
	clear(p.days)
	clear(p.rows)
	p.lookups, p.lookupKeys = p.lookups[:0], p.lookupKeys[:0]
}

// needsPrefetch says whether the route needs data from Redis for each record.
func (r *route) needsPrefetch() bool { return r.firstSeen != nil || len(r.lookups) > 0 }

// prefetch collects an input's keys of first_seen and lookup, and sends them to Redis, before the input is routed.
// Unlike a table's membership in a set, the responses cannot be guessed from the last input.
func (s *Splitter) prefetch(ctx context.Context, input *Input, state State) error {
	// A claim of first_seen cannot be undone, so the keys must be collected with the right table
	// sets. The loop runs at most twice, because a membership is queried only once for a fetch.
	for changed := true; changed; {
		err := s.prefetchPass(input)
		if err == nil {
			changed, err = s.refreshMemberships(ctx, state)
		}
		if err != nil {
			return err
		}
	}
	if err := s.prefetched.claimFirstSeen(ctx, state); err != nil {
		return err
	}
	return s.prefetched.lookUpRows(ctx, state)
}

// prefetchPass collects the keys of all records, and writes nothing. It ignores
// all failures, because routePass meets the same failures and reports them.
func (s *Splitter) prefetchPass(input *Input) error {
	s.pass.start()
	s.prefetched.reset()
	records := input.Records
	for _, r := range input.Ranges {
		src, err := s.sourceOf(r.Topic)
		if err != nil {
			return err
		}
		if src.needsPrefetch {
			for i := range r.Count {
				s.prefetchRecord(src, sourceRecord{&records[i], r})
			}
		}
		records = records[r.Count:]
	}
	return nil
}

func (s *Splitter) prefetchRecord(src *source, record sourceRecord) {
	if checkRecordSize(record) != nil {
		return
	}
	changes, control, err := src.reader.Read(record.Key, record.Value)
	if err != nil || control != "" {
		return
	}
	t := s.tableOf(src, &changes[0])
	for i := range changes {
		s.prefetchRow(&changedRow{record, t, &changes[i], i})
	}
}

func (s *Splitter) prefetchRow(changed *changedRow) {
	routes := s.boundRoutesOf(changed.table, changed.change.Op)
	if !slices.ContainsFunc(routes, func(bound boundRoute) bool { return bound.route.needsPrefetch() }) {
		return
	}
	s.startRow()
	s.decide(&s.currentImage, changed, routes)
	for i := range routes {
		bound := &routes[i]
		if !s.currentImage.decisions[i].taken || bound.failure != nil || !bound.route.needsPrefetch() {
			continue
		}
		if row := changed.through(bound); row.route.each == nil {
			_ = s.collectKeys(&row)
		} else {
			_ = s.forEachItem(&s.currentImage, &row, func() *failure.Failure { return s.collectKeys(&row) })
		}
	}
}

// collectKeys adds the keys of a row, or of one item of the row, to s.prefetched.
func (s *Splitter) collectKeys(row *routedRow) (f *failure.Failure) {
	var claim claimRef
	if row.route.firstSeen != nil {
		if claim, f = s.firstSeenClaimOf(row); f != nil {
			return f
		}
		row.values.Date = claim.day.quotedDate
	}
	s.collectLookupKeys(row, claim)
	return nil
}

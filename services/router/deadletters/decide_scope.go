package deadletters

import (
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// letterContext is a dead letter, with the other facts that its replay depends on.
type letterContext struct {
	deadletter.Letter
	// deliveredRows are the rows that earlier replays of the letter delivered.
	deliveredRows deadletter.Set
	// earlier and later are other routes' letters for the same record, which lie before and after
	// this letter in the topic. They matter only if several routes can hold back the same route.
	earlier, later []deadletter.Letter
}

// newLetterContext returns the context of a letter. siblings are letters with the same source partition and offset.
func newLetterContext(l *deadletter.StoredLetter, siblings []*deadletter.StoredLetter) letterContext {
	c := letterContext{Letter: l.Letter, deliveredRows: l.Delivered}
	for _, other := range siblings {
		switch {
		case other.Route == l.Route || !mark.MayBeSameTopic(other.TopicID, l.TopicID):
		case other.ID.Compare(l.ID) < 0:
			c.earlier = append(c.earlier, other.Letter)
		default:
			c.later = append(c.later, other.Letter)
		}
	}
	return c
}

// rowStatus says whether a route is missing a row. A higher value is more certain that the row is missing.
type rowStatus int

const (
	notMissing rowStatus = iota
	// maybeMissing is enough to write to Redis and OpenSearch, where a repeated write changes nothing.
	// It is not enough for Kafka.
	maybeMissing
	missing
)

// letterScope is the rows, sinks and routes that one letter stands for.
type letterScope struct {
	deadletter.Letter
	// failedRows is the letter's list of rows. rowsKnown is false if the list cannot be read or was too long to store.
	failedRows deadletter.Set
	rowsKnown  bool
	// firstRow is the row that the letter's reason and detail describe.
	firstRow int
}

func scopeOf(l deadletter.Letter) letterScope {
	s := letterScope{Letter: l}
	s.failedRows, s.rowsKnown = l.Rows.Set()
	for len(s.failedRows) > 0 && !s.failedRows.Has(s.firstRow) {
		s.firstRow++
	}
	return s
}

// statusOf says whether the letter's own route is missing a row.
//
// A letter for a route's failure stands for the listed rows. A letter for a sink's
// refusal stands for the rows that are not listed, because the route failed on the
// listed rows, and they have a letter of their own.
func (s letterScope) statusOf(row int) rowStatus {
	switch {
	case !s.rowsKnown:
		return maybeMissing
	case s.Rows == "", s.failedRows.Has(row) == (s.Sink == ""):
		return missing
	}
	return notMissing
}

// includesSink says whether the letter stands for the outputs to a sink.
func (s letterScope) includesSink(sink string) bool {
	return (s.Sink == "" || s.Sink == sink) && (len(s.OnlySinks) == 0 || slices.Contains(s.OnlySinks, sink))
}

// mayHoldBack says whether routes that name the letter's route in `unless` may be missing the letter's rows.
// A letter without a group was written by an older release, which did not hold such rows back.
func mayHoldBack(l deadletter.Letter) bool { return l.Group != "" && l.Route != "" && l.Sink == "" }

// heldBackRoutes returns the routes that did not get a row because `when` failed
// in the letter's route. hasLetter says whether a route has its own letter for the
// row. Such a route did get the row, and failed on it.
//
// A letter gives the cause for its first row only. For any other row there are two
// possible causes: `when` failed, or the route took the row and an output failed.
// Both causes keep the row from a route whose `unless` names the letter's route.
// Only a failed `when` keeps the row from routes further down the chain of `unless`.
func (s letterScope) heldBackRoutes(row int, verdicts []route.Verdict, hasLetter func(route string) bool) map[string]rowStatus {
	direct, indirect := s.statusOf(row), maybeMissing
	causeKnown := s.rowsKnown && row == s.firstRow
	if !mayHoldBack(s.Letter) || direct == notMissing || causeKnown && !route.IsConditionFailure(s.Reason, s.Detail) {
		return nil
	} else if causeKnown {
		indirect = missing
	}
	held := map[string]rowStatus{}
	for _, v := range verdicts {
		switch {
		case v.Filtered, hasLetter(v.Route):
		case slices.Contains(v.Unless, s.Route):
			held[v.Route] = direct
		case slices.ContainsFunc(v.Unless, func(name string) bool { return held[name] != notMissing }):
			held[v.Route] = indirect
		}
	}
	return held
}

// verdictOf returns the zero Verdict for a route that the pipeline file does not have.
func verdictOf(verdicts []route.Verdict, name string) route.Verdict {
	if i := slices.IndexFunc(verdicts, func(v route.Verdict) bool { return v.Route == name }); i >= 0 {
		return verdicts[i]
	}
	return route.Verdict{}
}

// rowScope is what a letter stands for in one row.
type rowScope struct {
	// routes says which routes are missing the row. The replay must write the outputs of those routes.
	routes map[string]rowStatus
	// delegated are the routes that the letter held back, and that another letter's replay writes to.
	delegated map[string]bool
	// delivered says that the row needs nothing more after this replay.
	delivered bool
}

// rowScopes returns an entry for each row of the record. A row that the letter does not stand for has no routes.
func (l letterContext) rowScopes(own letterScope, rows [][]route.Verdict) []rowScope {
	var others []letterScope
	for _, other := range slices.Concat(l.earlier, l.later) {
		others = append(others, scopeOf(other))
	}
	scopes := make([]rowScope, len(rows))
	for row, verdicts := range rows {
		if own.statusOf(row) == notMissing || l.deliveredRows.Has(row) {
			continue
		}
		hasLetter := func(name string) bool {
			return name == l.Route || slices.ContainsFunc(others, func(o letterScope) bool { return o.Route == name && o.statusOf(row) != notMissing })
		}
		r := rowScope{routes: map[string]rowStatus{}, delegated: map[string]bool{}}
		held := own.heldBackRoutes(row, verdicts, hasLetter)
		for _, v := range verdicts {
			if r.routes[v.Route] = held[v.Route]; l.Route == "" || l.Route == v.Route {
				r.routes[v.Route] = own.statusOf(row)
			}
			r.delivered = r.delivered || v.Takes && r.routes[v.Route] != notMissing && slices.ContainsFunc(v.Sinks, own.includesSink)
		}
		// If several letters held back the same route, only the last letter delivers to that route.
		// The last letter also stays in the topic longest, because a topic is deleted from its start.
		for _, later := range others[len(l.earlier):] {
			for name, status := range later.heldBackRoutes(row, verdicts, hasLetter) {
				if r.routes[name] != notMissing && status >= r.routes[name] && slices.Equal(later.OnlySinks, l.OnlySinks) {
					r.routes[name], r.delegated[name] = notMissing, true
				}
			}
		}
		scopes[row] = r
	}
	return scopes
}

package replay

import (
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// Letter is a dead letter, with what else its replay must know.
type Letter struct {
	deadletter.Letter
	// Delivered are the rows that earlier replays of the letter delivered.
	Delivered deadletter.Set
	// Earlier and Later are other routes' letters of the same record, by their places in the topic.
	// They matter only if a route can be held back by several others.
	Earlier, Later []deadletter.Letter
}

// lack is what is known of whether a route lacks a row.
type lack int

const (
	notMissing lack = iota
	// maybeMissing is good enough for Redis and OpenSearch, where a repeated write changes nothing.
	maybeMissing
	missing
)

// scope is the rows, sinks and routes that one letter stands for.
type scope struct {
	deadletter.Letter
	failedRows deadletter.Set
	rowsKnown  bool
	// firstRow is the row that the letter's reason and detail describe.
	firstRow int
}

func scopeOf(l deadletter.Letter) scope {
	s := scope{Letter: l}
	s.failedRows, s.rowsKnown = l.Rows.Set()
	for len(s.failedRows) > 0 && !s.failedRows.Has(s.firstRow) {
		s.firstRow++
	}
	return s
}

// lackOf says whether the letter's own route lacks a row. A sink's letter has
// the rows that the route did not fail on, as those have a letter of their own.
func (s scope) lackOf(row int) lack {
	switch {
	case !s.rowsKnown:
		return maybeMissing
	case s.Rows == "", s.failedRows.Has(row) == (s.Sink == ""):
		return missing
	}
	return notMissing
}

// wants says whether the letter stands for the outputs to a sink.
func (s scope) wants(sink string) bool {
	return (s.Sink == "" || s.Sink == sink) && (len(s.OnlySinks) == 0 || slices.Contains(s.OnlySinks, sink))
}

// MayHoldBack says whether routes that name the letter's route in `unless` may lack its rows.
// A letter without a group is from a release that let such rows go on to those routes.
func MayHoldBack(l deadletter.Letter) bool { return l.Group != "" && l.Route != "" && l.Sink == "" }

// heldBack returns the routes that did not get a row because `when` failed in
// the letter's route. failed says which routes have a letter for the row, and so did get it.
//
// A letter gives the cause for its first row only. For another row either
// `when` failed, or the route took the row and an output failed. Both keep the
// row from a route that names the letter's route. Only the first keeps the row
// from a route further down the chain.
func (s scope) heldBack(row int, verdicts []route.Verdict, failed func(route string) bool) map[string]lack {
	direct, indirect := s.lackOf(row), maybeMissing
	described := s.rowsKnown && row == s.firstRow
	if !MayHoldBack(s.Letter) || direct == notMissing || described && !route.IsConditionFailure(s.Reason, s.Detail) {
		return nil
	} else if described {
		indirect = missing
	}
	held := map[string]lack{}
	for _, v := range verdicts {
		switch {
		case v.Filtered, failed(v.Route):
		case slices.Contains(v.Unless, s.Route):
			held[v.Route] = direct
		case slices.ContainsFunc(v.Unless, func(name string) bool { return held[name] != notMissing }):
			held[v.Route] = indirect
		}
	}
	return held
}

// verdictOf returns the zero Verdict for a route that the file doesn't have.
func verdictOf(verdicts []route.Verdict, name string) route.Verdict {
	if i := slices.IndexFunc(verdicts, func(v route.Verdict) bool { return v.Route == name }); i >= 0 {
		return verdicts[i]
	}
	return route.Verdict{}
}

// rowScope is what a letter stands for in one row.
type rowScope struct {
	// routes are those whose outputs the replay must write.
	routes map[string]lack
	// delegated are the routes that the letter held back, and that another letter's replay writes to.
	delegated map[string]bool
	// settled says that the row needs nothing beyond this replay.
	settled bool
}

// rowScopes returns an entry for each row of the record. A row that the letter does not stand for has no routes.
func (l Letter) rowScopes(own scope, rows [][]route.Verdict) []rowScope {
	var others []scope
	for _, other := range slices.Concat(l.Earlier, l.Later) {
		others = append(others, scopeOf(other))
	}
	scopes := make([]rowScope, len(rows))
	for row, verdicts := range rows {
		if own.lackOf(row) == notMissing || l.Delivered.Has(row) {
			continue
		}
		failed := func(name string) bool {
			return name == l.Route || slices.ContainsFunc(others, func(o scope) bool { return o.Route == name && o.lackOf(row) != notMissing })
		}
		r := rowScope{routes: map[string]lack{}, delegated: map[string]bool{}}
		held := own.heldBack(row, verdicts, failed)
		for _, v := range verdicts {
			if r.routes[v.Route] = held[v.Route]; l.Route == "" || l.Route == v.Route {
				r.routes[v.Route] = own.lackOf(row)
			}
			r.settled = r.settled || v.Takes && r.routes[v.Route] != notMissing && slices.ContainsFunc(v.Sinks, own.wants)
		}
		// Of several letters that held back one route, only the last delivers to it.
		// The last also stays longest in the topic, which is deleted from its start.
		for _, later := range others[len(l.Earlier):] {
			for name, lacking := range later.heldBack(row, verdicts, failed) {
				if r.routes[name] != notMissing && lacking >= r.routes[name] && slices.Equal(later.OnlySinks, l.OnlySinks) {
					r.routes[name], r.delegated[name] = notMissing, true
				}
			}
		}
		scopes[row] = r
	}
	return scopes
}

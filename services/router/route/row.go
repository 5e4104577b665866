package route

import (
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/router/expr"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
	"github.com/shunt-cdc/shunt/services/router/route/shape"
	"github.com/shunt-cdc/shunt/services/router/route/template"
)

var failOutputTooLarge = failure.Newf(failure.OutputLimit, "the outputs of one record passed %d MiB", maxRecordOutput>>20)

// changedRow is one row of a source record. Most records have one row.
type changedRow struct {
	record sourceRecord
	table  *table
	change *format.Change
	// index is the row's index in its record.
	index int
}

// routedRow is a changed row on its way through one route.
type routedRow struct {
	changedRow
	route *route
	bound *boundRoute
	// values fills in the route's templates. forEachItem sets its Item, and first_seen sets its Date.
	values template.Values
}

func (row *changedRow) through(bound *boundRoute) routedRow {
	r := bound.route
	return routedRow{*row, r, bound, template.Values{Change: row.change, KeyColumns: r.KeyColumns, Masks: r.shape.TemplateMasks()}}
}

// startRow drops what the reused buffers have cached for the last row.
func (s *Splitter) startRow() {
	s.currentImage.reset()
	s.formerImage.reset()
	s.renderer.StartRow()
	s.shaper.StartRow()
}

// routeRow adds the writes of all routes for one row. It returns failed with the row's failures added.
func (s *Splitter) routeRow(row *changedRow, failed []failedRoute) []failedRoute {
	routes := s.boundRoutesOf(row.table, row.change.Op)
	s.startRow()
	s.decide(&s.currentImage, row, routes)
	// The removals of all routes come before any write, so one route can write a key that another route removes.
	if row.change.Op != format.Insert {
		s.removeStaleKeys(row, routes)
	}
	routed := false
	for i := range routes {
		d := &s.currentImage.decisions[i]
		if d.taken {
			d.repeat, d.failure = s.applyRoute(row, &routes[i])
		}
		if d.failure != nil {
			failed = addFailedRow(failed, routes[i].route, d.failure, row.index)
		}
		routed = routed || d.skippedBy == ""
	}
	if !routed {
		s.count(row.table.unrouted, 1)
	}
	if s.trace != nil {
		s.trace.addRow(s.plan, row, routes, s.currentImage.decisions, s.out.writeCount())
	}
	return failed
}

// applyRoute adds all of a route's writes for a row, or none of them. repeat says that first_seen let no output through.
func (s *Splitter) applyRoute(changed *changedRow, bound *boundRoute) (repeat bool, f *failure.Failure) {
	switch {
	case bound.failure != nil:
		return false, bound.failure
	case s.out.recordSize() > maxRecordOutput:
		return false, failOutputTooLarge
	}
	for _, store := range bound.stores {
		if f := s.checkClaim(store.claim, true); f != nil {
			return false, f
		}
	}
	row, start := changed.through(bound), s.out.savepoint()
	if row.route.each == nil {
		repeat, f = s.writeOutputs(&row, shape.Value{JSON: row.change.Row, Unavailable: row.change.Unavailable})
	} else {
		f = s.forEachItem(&s.currentImage, &row, func() *failure.Failure {
			itemRepeats, f := s.writeOutputs(&row, shape.Value{JSON: row.values.Item})
			repeat = repeat || itemRepeats
			return f
		})
	}
	if f == nil && s.out.recordSize() > maxRecordOutput {
		f = failOutputTooLarge
	}
	if f == nil {
		return repeat && s.out.writeCount() == start.writes, nil
	}
	s.out.rollBack(start)
	// A deleted row must leave the stores even if another output of the route has failed.
	if row.change.Op == format.Delete && row.route.each == nil {
		for _, store := range bound.stores {
			s.removeFormerKey(&row, store, true)
		}
	}
	return false, f
}

// writeOutputs shapes a row, or one item of the row, and writes the result to each output of the route.
// repeat says that first_seen has seen the key before, so nothing was written.
func (s *Splitter) writeOutputs(row *routedRow, value shape.Value) (repeat bool, f *failure.Failure) {
	if row.route.firstSeen != nil {
		if repeat, f = s.applyFirstSeen(row); repeat || f != nil {
			return repeat, f
		}
	}
	if len(row.route.lookups) > 0 {
		if f = s.applyLookups(row); f != nil {
			return false, f
		}
	}
	// For a delete, only Kafka gets a value.
	isDelete := row.change.Op == format.Delete
	if sh := row.route.shape; sh != nil && (row.bound.kafka != nil || !isDelete) {
		var vars *expr.Vars
		if sh.HasExpressions() {
			vars = s.varsOf(&s.currentImage, &row.changedRow)
		}
		if value, f = s.shaper.Apply(sh, value, row.change, vars); f != nil {
			return false, f
		}
	}
	if row.bound.kafka != nil {
		if f = s.writeKafka(row, value.JSON); f != nil {
			return false, f
		}
	}
	if isDelete {
		value = shape.Value{}
	}
	for _, store := range row.bound.stores {
		if f = s.writeStore(row, store, value); f != nil {
			return false, f
		}
	}
	return false, nil
}

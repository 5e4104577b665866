package route

import (
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// The most that one route's `each` may make of one row.
const (
	MaxElements     = 10_000
	MaxElementBytes = 32 << 20
)

var failTooManyOutputs = failf(ReasonOutputLimit, "each gives more than %d outputs or %d MiB for one row", MaxElements, MaxElementBytes>>20)

// routeChange takes the change in hand through its stages: which routes take
// it, which keys it leaves stale, and what it turns into. Removals come before
// all writes, so that one route can take over a key that another gives up.
func (s *Splitter) routeChange(row int) {
	targets := s.targetsOf(s.table, s.change.Op)
	s.now.ready, s.then.ready, s.then.verdicts = false, false, s.then.verdicts[:0]
	s.primaryKey.found = false
	if s.scouting {
		s.scoutChange(targets)
		return
	}
	s.judge(&s.now, targets)
	if s.change.Op != format.Insert {
		for i := range targets {
			// What first_seen let through stays, whatever becomes of the row.
			if s.route = targets[i].route; s.route.firstSeen == nil {
				for _, st := range targets[i].stores {
					s.removeStale(targets, i, st)
				}
			}
		}
	}
	routed := false
	for i := range targets {
		v := &s.now.verdicts[i]
		s.route = targets[i].route
		if v.taken {
			s.repeated = false
			before := len(s.out.targets)
			v.failure = s.apply(&targets[i])
			v.repeat = s.repeated && len(s.out.targets) == before
		}
		if v.failure != nil {
			s.fail(v.failure, row)
		}
		routed = routed || v.skip == ""
	}
	if !routed {
		s.count(s.table.unrouted, 1)
	}
	if s.trace != nil {
		s.trace.noteChange(s, targets)
	}
}

// apply makes all of a route's outputs for the change in hand, or none.
func (s *Splitter) apply(to *target) (f *failure) {
	switch {
	case to.failure != nil:
		return to.failure
	case s.out.ofRecord() > maxRecordOutput:
		return failOutputTooLarge
	}
	for _, st := range to.stores {
		if f := s.mayWrite(st.claim, true); f != nil {
			return f
		}
	}
	start := s.out.save()
	s.shaped.sharedBytes = 0
	if s.route.each == nil {
		f = s.write(to, s.change.Row, s.change.Unavailable)
	} else {
		f = s.eachItem(&s.now, func() *failure { return s.write(to, s.item, nil) })
	}
	if f == nil && s.out.ofRecord() > maxRecordOutput {
		f = failOutputTooLarge
	}
	if f != nil {
		s.out.rollBack(start)
		if s.change.Op == format.Delete && s.route.each == nil {
			for _, st := range to.stores {
				st.removeFormer(s, true) // The row is gone, whatever became of its other outputs.
			}
		}
	}
	return f
}

// eachItem calls do with each element of the route's array as the item in hand.
func (s *Splitter) eachItem(v *view, do func() *failure) *failure {
	each, vars := s.route.each, s.varsOf(v)
	array, err := each.JSON(vars, &v.elements)
	switch kind := jsonscan.KindOf(array); {
	case err != nil:
		return expressionFailure("each", err)
	case each.Placeholder(vars):
		return gap{column: []byte(each.Path[1]), unavailable: true}.failure("each")
	case kind > jsonscan.Null && kind != jsonscan.Array:
		return failf(ReasonExpressionFailed, "each: the result is %v, expected an array", kind)
	}
	count, start := 0, len(s.out.Data)
	for s.item = range jsonscan.Elements(array) {
		if count++; count > MaxElements || len(s.out.Data)-start > MaxElementBytes {
			return failTooManyOutputs
		}
		vars.Set(s.plan.item, s.item)
		if f := do(); f != nil {
			return f
		}
	}
	return nil
}

// write shapes a row or an item, whose members named in placeholders were not sent, and writes it to each output.
func (s *Splitter) write(to *target, value []byte, placeholders []string) *failure {
	if s.route.asks() {
		if first, f := s.isFirst(to); !first {
			return f
		}
		if f := s.setRows(to); f != nil {
			return f
		}
	}
	removes := s.change.Op == format.Delete
	if s.route.shape != nil && (to.kafka != nil || !removes) {
		if f := s.reshape(value, placeholders); f != nil {
			return f
		}
		value, placeholders = s.shaped.value, s.shaped.placeholders
	}
	if to.kafka != nil {
		if f := s.writeKafka(to.kafka, value); f != nil {
			return f
		}
	}
	if removes {
		value, placeholders = nil, nil
	}
	for _, st := range to.stores {
		if f := st.write(s, value, placeholders); f != nil {
			return f
		}
	}
	return nil
}

// store is an output that holds each row under a key: Redis or OpenSearch, bound to a table.
type store struct {
	keyed
	// claim is nil for a route that merges tables.
	claim *claim
	// byIdentity says that no other row can have a row's key.
	byIdentity bool
}

type keyed interface {
	// write sets the key of the row in hand, or removes it for a nil value.
	write(s *Splitter, value []byte, placeholders []string) *failure
	// removeFormer removes the key that the row had, if it leaves the route or now has another.
	removeFormer(s *Splitter, leaves bool)
}

// removeStale removes the keys that a row had under targets[i] and has no
// longer: because its key changed, or because the route no longer takes it.
// They are stale even if the new row then fails.
func (s *Splitter) removeStale(targets []target, i int, st store) {
	v, c := &s.now.verdicts[i], s.change
	leaves := v.skip == skipWhen || v.skip == skipUnless || c.Op == format.Delete && v.undecided()
	if leaves && !st.byIdentity && c.Op == format.Update && c.Old == nil {
		v.failure = failNoFormerRow
		return
	}
	if v.skip == skipSet || !leaves && c.Old == nil || !st.byIdentity && !s.wasStored(targets, i) || s.mayWrite(st.claim, v.taken) != nil {
		return
	}
	if s.route.each == nil {
		st.removeFormer(s, leaves)
		return
	}
	// Elements that are still there are written again at once, in the same atomic step.
	_ = s.eachItem(&s.then, func() *failure { // An array that can't be read gave no keys.
		st.removeFormer(s, leaves || v.taken)
		return nil
	})
}

// wasStored says whether the row may have been stored before this change.
// Where other rows can have the same key, it must not remove theirs.
func (s *Splitter) wasStored(targets []target, i int) bool {
	c := s.change
	switch {
	case s.route.when == nil && len(targets[i].unless) == 0:
		return true
	case c.Old == nil:
		return false
	case len(s.then.verdicts) == 0:
		s.judge(&s.then, targets)
	}
	return s.then.verdicts[i].skip == ""
}

package route

import (
	"bytes"

	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
	"github.com/shunt-cdc/shunt/services/router/route/template"
)

// Without the former values there is no safe choice. Removing the key
// might remove the key of another row, and keeping the key might keep a stale row.
var failNoFormerRow = failure.Newf(failure.UnavailableValue, "the row does not match, and the update has no former values to say whether it held its key; give the table REPLICA IDENTITY FULL, or put {pk} in the key")

// removeStaleKeys removes the keys that a row had in the stores and no longer has, because the row's key
// has changed or because a route no longer takes the row. The keys are stale even if the new row then fails.
func (s *Splitter) removeStaleKeys(row *changedRow, routes []boundRoute) {
	for i := range routes {
		// An output of first_seen stays, whatever happens to its row later.
		if routes[i].route.firstSeen == nil {
			for _, store := range routes[i].stores {
				s.removeStaleKeysOfRoute(row, routes, i, store)
			}
		}
	}
}

// removeStaleKeysOfRoute does the work of removeStaleKeys for one store of routes[i].
func (s *Splitter) removeStaleKeysOfRoute(changed *changedRow, routes []boundRoute, i int, store *boundStore) {
	d, c := &s.currentImage.decisions[i], changed.change
	leavesRoute := d.skippedBy == skippedByWhen || d.skippedBy == skippedByUnless || c.Op == format.Delete && d.undecided()
	switch {
	case leavesRoute && !store.keyIsUnique && c.Op == format.Update && c.Old == nil:
		d.failure = failNoFormerRow
		return
	case d.skippedBy == skippedByTableSet,
		!leavesRoute && c.Old == nil,
		// The key may belong to another row, unless this row was stored under the key.
		!store.keyIsUnique && !s.routeTookFormerRow(changed, routes, i),
		s.checkClaim(store.claim, d.taken) != nil:
		return
	}
	row := changed.through(&routes[i])
	if row.route.each == nil {
		s.removeFormerKey(&row, store, leavesRoute)
		return
	}
	// The keys of all former items are removed. The items that remain are written again in the same atomic
	// step. A failure is ignored, because a former array that cannot be read has produced no keys.
	_ = s.forEachItem(&s.formerImage, &row, func() *failure.Failure {
		s.removeFormerKey(&row, store, leavesRoute || d.taken)
		return nil
	})
}

// routeTookFormerRow says whether routes[i] may have stored the row as it was before this change.
func (s *Splitter) routeTookFormerRow(row *changedRow, routes []boundRoute, i int) bool {
	switch {
	case routes[i].route.when == nil && len(routes[i].unless) == 0:
		return true
	case row.change.Old == nil:
		return false
	case len(s.formerImage.decisions) == 0:
		s.decide(&s.formerImage, row, routes)
	}
	return s.formerImage.decisions[i].skippedBy == ""
}

// removeFormerKey removes the key that the row had before the change.
// Unless evenIfUnchanged is set, it keeps a key that the row still has.
func (s *Splitter) removeFormerKey(row *routedRow, store *boundStore, evenIfUnchanged bool) {
	formerValues := row.values
	formerValues.Former = true
	var former, current *destination
	if former, s.formerKey = s.locateRow(s.formerKey[:0], row, store, &formerValues); former == nil {
		return // A row without a valid key was never written.
	}
	if !evenIfUnchanged {
		current, s.key = s.locateRow(s.key[:0], row, store, &row.values)
	}
	if current != former || !bytes.Equal(s.key, s.formerKey) {
		s.out.addWrite(former, s.formerKey, nil)
	}
}

// locateRow returns the destination that the values give, and appends their key to dst.
// The destination is nil if the namespace or the key is not valid.
func (s *Splitter) locateRow(dst []byte, row *routedRow, store *boundStore, values *template.Values) (*destination, []byte) {
	to, f := s.storeDestinationOf(row, store, values)
	if f != nil {
		return nil, dst
	}
	key, problem := s.renderer.Append(dst, store.key, values)
	if problem != nil || check(store.output.CheckKey, key) != nil {
		return nil, key
	}
	return to, key
}

package route

import (
	"cmp"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

// compileConditions compiles when, and checks unless.
func (p *Plan) compileConditions(r *route, at settingPath) (err error) {
	if r.When != "" {
		if r.when, err = p.compileExpression(r, r.When); err != nil {
			return at.field("when").errorf("%v", err)
		}
		if !r.when.MayReturn(jsonscan.Bool) {
			return at.field("when").errorf("expected a condition, which is true or false")
		}
	}
	for i, name := range r.Unless {
		switch earlier, at := p.Names(), at.field("unless").index(i); {
		case len(earlier) == 0:
			return at.errorf("no route named %q comes before this one", name)
		case !slices.Contains(earlier, name):
			return at.errorf(`no route named %q comes before this one; those that do are "%s"`, name, strings.Join(earlier, `", "`))
		case p.routes[slices.Index(earlier, name)].firstSeen != nil:
			return at.errorf("route %q has first_seen, and unless would leave out the records that it holds back too; use when", name)
		}
	}
	return nil
}

// decision says whether a route takes a row. decide sets exactly one of the first four fields.
// failure is also set later, if the route's removals or writes fail.
type decision struct {
	taken bool
	// skippedBy names the setting that kept the row out of the route.
	skippedBy string
	failure   *failure.Failure
	// blockedBy is an earlier route whose condition failed, and which this route's unless depends on.
	// The row is then in the dead letter of that route, and gets no dead letter of this route.
	blockedBy *route
	// repeat says that the route took the row, but first_seen let no output through.
	repeat bool
}

// The values of decision.skippedBy.
const (
	skippedByTableSet = "tables_from"
	skippedByWhen     = "when"
	skippedByUnless   = "unless"
)

// undecided says that the route's own condition, or the condition of an earlier route, could not be evaluated.
func (d *decision) undecided() bool { return d.blockedBy != nil || d.failure != nil }

// decide fills in the image's decision for each route.
func (s *Splitter) decide(image *rowImage, row *changedRow, routes []boundRoute) {
	image.decisions = image.decisions[:0]
	for i := range routes {
		image.decisions = append(image.decisions, s.decideRoute(image, row, routes, i))
	}
}

// decideRoute returns the decision for routes[i]. The image must have the decisions of the earlier routes.
func (s *Splitter) decideRoute(image *rowImage, row *changedRow, routes []boundRoute, i int) decision {
	bound, op := &routes[i], row.change.Op
	if bound.membership != nil && !bound.membership.isMember {
		return decision{skippedBy: skippedByTableSet}
	}
	if op == format.Truncate { // A truncate has no row to test, and it may have removed rows of any route.
		return decision{taken: true}
	}
	takenEarlier := false
	for _, other := range bound.unless {
		earlier := &image.decisions[other]
		if earlier.undecided() {
			return decision{blockedBy: cmp.Or(earlier.blockedBy, routes[other].route)}
		}
		takenEarlier = takenEarlier || earlier.taken
	}
	if takenEarlier { // The route's when is not evaluated, because it need not be valid for the rows of another route.
		return decision{skippedBy: skippedByUnless}
	}
	if when := bound.route.when; when != nil {
		// A delete may have only the primary key, and then the condition can fail.
		// That failure is ignored if the primary key is enough to deliver the delete.
		if holds, err := when.Test(s.varsOf(image, row)); err != nil && (op != format.Delete || bound.deleteNeedsRow) {
			return decision{failure: failure.OfExpression("when", err)}
		} else if err != nil || !holds {
			return decision{skippedBy: skippedByWhen}
		}
	}
	return decision{taken: true}
}

package route

import (
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
	"github.com/shunt-cdc/shunt/services/router/route/template"
)

var (
	failTruncate = failure.Newf(failure.Truncate, "the table was truncated, and its rows remain in the route's outputs")
	failNoTable  = failure.Newf(failure.NoTable, "the route's output is named after the table, and a plain JSON event has none; limit the route with from")
)

// boundRoute is a route prepared for one table and one operation. Its templates have the table's
// names filled in, so the work that is left for each row is small.
type boundRoute struct {
	route *route
	// membership is nil for a route without tables_from.
	membership *membership
	// unless holds the indexes of the routes that the route's unless names, among the bound routes of the same table and operation.
	unless []int
	// deleteNeedsRow says that the primary key is not enough to deliver a delete,
	// for this route or for a route whose unless depends on this route.
	deleteNeedsRow bool
	// failure is set if every row that the route takes is a dead letter. The fields below are then incomplete.
	failure *failure.Failure

	kafka     *boundKafka
	stores    []*boundStore
	firstSeen boundFirstSeen
	lookups   []boundLookup
}

// boundRoutesOf returns the routes that may take a table's rows with an operation, in the file's order.
func (s *Splitter) boundRoutesOf(t *table, op format.Op) []boundRoute {
	if t.boundRoutes[op] == nil {
		routes := []boundRoute{}
		for _, r := range t.routes {
			if r.ops[op] {
				routes = append(routes, s.bindRoute(r, t, op, routes))
			}
		}
		setDeleteNeedsRow(routes)
		t.boundRoutes[op] = routes
	}
	return t.boundRoutes[op]
}

func (s *Splitter) bindRoute(r *route, t *table, op format.Op, earlier []boundRoute) boundRoute {
	bound := boundRoute{route: r, membership: t.membershipIn(r.set)}
	for i := range earlier {
		if slices.Contains(r.Unless, earlier[i].route.Name) {
			bound.unless = append(bound.unless, i)
		}
	}
	bound.failure = s.bindTemplates(&bound, t, op)
	if f := bound.failure; f != nil && t.name != "" {
		bound.failure = failure.Newf(f.Reason, "%s: %s", t, f.Detail)
	}
	return bound
}

// bindTemplates binds the route's outputs, first_seen and lookups. It stops at the first failure.
func (s *Splitter) bindTemplates(bound *boundRoute, t *table, op format.Op) (f *failure.Failure) {
	if op == format.Truncate {
		return failTruncate
	}
	r, names := bound.route, template.Names{Database: t.database, Schema: t.schema, Table: t.name, Op: op}
	if r.kafka != nil {
		if bound.kafka, f = s.bindKafka(r, t, names); f != nil {
			return f
		}
	}
	for _, out := range r.stores {
		store, f := s.bindStore(r, out, t, names)
		if f != nil {
			return f
		}
		bound.stores = append(bound.stores, store)
	}
	if r.firstSeen != nil {
		bound.firstSeen = boundFirstSeen{r.firstSeen.key.Bind(names), s.counterOf(countKey{kind: repeatCount, route: r.Name})}
	}
	for _, l := range r.lookups {
		l.key = l.key.Bind(names)
		bound.lookups = append(bound.lookups, boundLookup{l, s.counterOf(countKey{kind: missCount, route: r.Name, name: l.name})})
	}
	return nil
}

// setDeleteNeedsRow goes through the routes backwards, because unless names only earlier routes.
func setDeleteNeedsRow(routes []boundRoute) {
	for i := len(routes) - 1; i >= 0; i-- {
		bound := &routes[i]
		bound.deleteNeedsRow = bound.deleteNeedsRow || bound.kafka != nil || len(bound.stores) == 0 ||
			slices.ContainsFunc(bound.stores, func(store *boundStore) bool { return !store.keyIsUnique })
		for _, earlier := range bound.unless {
			routes[earlier].deleteNeedsRow = routes[earlier].deleteNeedsRow || bound.deleteNeedsRow
		}
	}
}

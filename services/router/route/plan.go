package route

import (
	"slices"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/reserved"
	"github.com/shunt-cdc/shunt/services/router/expr"
	"github.com/shunt-cdc/shunt/services/router/route/shape"
)

// Plan is the compiled routes of a pipeline file.
type Plan struct {
	// cfg has the settings that the pipeline runs with. After a reload, the routes come from a newer file.
	cfg    *config.Config
	routes []*route
	// sets lists each tables_from set once.
	sets         []string
	outputTopics []string
	reservedKeys reserved.Keys
	variables    variables
}

// route is one compiled route. A field is nil or empty if the route lacks the setting.
type route struct {
	*routerv1.Route
	filter
	when, each *expr.Expr
	firstSeen  *firstSeen
	lookups    []lookup
	shape      *shape.Shape
	kafka      *kafkaOutput
	// stores is in the order of sinks.Stores.
	stores []*storeOutput
}

func (r *route) hasMasks() bool { return len(r.Mask) > 0 }

func (r *route) hasStores() bool { return len(r.stores) > 0 }

// sinkNames lists the sinks that the route writes to, sorted.
func (r *route) sinkNames() (names []string) {
	if r.kafka != nil {
		names = append(names, mark.Kafka)
	}
	for _, store := range r.stores {
		names = append(names, store.sinkName)
	}
	slices.Sort(names)
	return names
}

// Names lists the routes in the file's order.
func (p *Plan) Names() []string {
	names := make([]string, len(p.routes))
	for i, r := range p.routes {
		names[i] = r.Name
	}
	return names
}

// Sets lists the Redis sets that routes take their tables from.
func (p *Plan) Sets() []string { return p.sets }

// RoutesOf lists the routes that take their tables from a set.
func (p *Plan) RoutesOf(set string) (names []string) {
	for _, r := range p.routes {
		if r.set != noSet && r.TablesFrom == set {
			names = append(names, r.Name)
		}
	}
	return names
}

// OutputTopics lists the routes' kafka.topic templates.
func (p *Plan) OutputTopics() []string { return p.outputTopics }

// HasFirstSeen says whether a route has first_seen.
func (p *Plan) HasFirstSeen() bool {
	return slices.ContainsFunc(p.routes, func(r *route) bool { return r.firstSeen != nil })
}

// HasLookups says whether a route has a lookup.
func (p *Plan) HasLookups() bool {
	return slices.ContainsFunc(p.routes, func(r *route) bool { return len(r.lookups) > 0 })
}

// HeldBackBy lists the routes that name the given route in unless, directly or through other routes.
// If that route's condition fails for a row, none of the listed routes gets the row.
func (p *Plan) HeldBackBy(routeName string) (names []string) {
	for _, r := range p.routes {
		if slices.ContainsFunc(r.Unless, func(name string) bool { return name == routeName || slices.Contains(names, name) }) {
			names = append(names, r.Name)
		}
	}
	return names
}

// Package route decides where records go and what they look like there.
//
// A Plan is a pipeline file's routes, compiled. It never changes, so goroutines
// share it. A Splitter applies a Plan to batches and belongs to one goroutine.
// The package does no I/O: what it must know of Redis it asks of a State, once
// per batch.
package route

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/reserved"
	"github.com/shunt-cdc/shunt/services/router/expr"
)

// Plan is the compiled routes of a pipeline file.
type Plan struct {
	cfg    *config.Config
	routes []*route
	// sets lists each tables_from set once.
	sets         []string
	outputTopics []string
	reserved     reserved.Keys
	language
}

// route is one compiled route.
type route struct {
	*routerv1.Route
	filter
	// when, each and shape are nil for a route without them.
	when, each *expr.Expr
	shape      *shape
	masks      masks
	kafka      *kafkaOutput
	redis      *redisOutput
	search     *searchOutput
	firstSeen  *firstSeen
	lookups    []lookup
}

// place is a setting in the pipeline file, for reporting a mistake in it.
type place struct {
	cfg  *config.Config
	path string
}

func (p place) at(name string) place { return place{p.cfg, p.path + "." + name} }

func (p place) item(i int) place { return place{p.cfg, fmt.Sprintf("%s[%d]", p.path, i)} }

func (p place) errorf(format string, args ...any) error { return p.cfg.Errorf(p.path, format, args...) }

// Compile checks a pipeline's routes. Every error is a *config.Error.
func Compile(cfg *config.Config) (*Plan, error) { return CompileFor(cfg, cfg) }

// CompileFor compiles the routes of cfg for a pipeline that runs with other settings.
func CompileFor(running, cfg *config.Config) (*Plan, error) {
	if err := cfg.RequireSources(); err != nil {
		return nil, err
	}
	if len(cfg.Routes) == 0 {
		return nil, cfg.Errorf("routes", "is required: at least one route with a name and an output")
	}
	p := &Plan{cfg: running, sets: reserved.TableSets(cfg), outputTopics: cfg.OutputTopics(), language: newLanguage()}
	p.reserved = reserved.NewKeys(running, p.sets)
	for i, spec := range cfg.Routes {
		r, err := p.compile(spec, place{cfg, "routes"}.item(i))
		if err != nil {
			return nil, err
		}
		p.routes = append(p.routes, r)
	}
	if err := p.checkLookups(); err != nil {
		return nil, err
	}
	return p, nil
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

func (r *route) hasStores() bool { return r.redis != nil || r.search != nil }

// sinks lists the sinks that the route writes to, sorted.
func (r *route) sinks() (names []string) {
	for name, has := range map[string]bool{SinkKafka: r.kafka != nil, SinkRedis: r.redis != nil, SinkOpenSearch: r.search != nil} {
		if has {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// sinksLacking lists the sinks that may lack outputs because of a dead letter.
func (p *Plan) sinksLacking(l letter, src *source) (sinks []string) {
	names := []string{l.route}
	// A failed condition also holds back the routes that yield. A letter of several rows gives only the first row's cause.
	if IsConditionFailure(l.reason, l.detail) || l.rows != "" {
		names = append(names, p.HeldBackBy(l.route)...)
	}
	for _, r := range p.routes {
		if slices.Contains(names, r.Name) || l.route == "" && r.reads(src) {
			sinks = append(sinks, r.sinks()...)
		}
	}
	slices.Sort(sinks)
	return slices.Compact(sinks)
}

// A count in the pattern would copy its Unicode tables a hundred times, at every start.
var routeName = regexp.MustCompile(`^[\pL\pN._-]+$`)

func (p *Plan) compile(spec *routerv1.Route, at place) (*route, error) {
	switch {
	case !routeName.MatchString(spec.Name) || utf8.RuneCountInString(spec.Name) > 100:
		return nil, at.at("name").errorf("expected a name of 1 to 100 letters, digits, dots, hyphens and underscores")
	case slices.ContainsFunc(p.routes, func(other *route) bool { return other.Name == spec.Name }):
		return nil, at.at("name").errorf("another route is named %q", spec.Name)
	case spec.Kafka == nil && spec.Redis == nil && spec.Opensearch == nil:
		return nil, at.errorf("has no output; expected kafka, redis or opensearch")
	case spec.Merge && spec.Redis == nil && spec.Opensearch == nil:
		return nil, at.at("merge").errorf("only Redis keys and documents need it; tables may always share a topic")
	}
	r := &route{Route: spec}
	for _, step := range []func(*route, place) error{
		p.compileFilter, p.compileConditions, p.compileFirstSeen, p.compileLookups, p.compileShape, p.compileKafka, p.compileRedis, p.compileSearch,
	} {
		if err := step(r, at); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func quoted(names []string) string {
	return `"` + strings.Join(names, `", "`) + `"`
}

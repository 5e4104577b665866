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
	"github.com/shunt-cdc/shunt/services/router/route/shape"
	"github.com/shunt-cdc/shunt/services/router/route/template"
	"github.com/shunt-cdc/shunt/services/sinks"
)

// Compile checks a pipeline's routes, and returns their Plan. Every error is a *config.Error.
func Compile(cfg *config.Config) (*Plan, error) { return CompileFor(cfg, cfg) }

// CompileFor is Compile for a reload. It takes the routes from cfg, and all other settings from running.
func CompileFor(running, cfg *config.Config) (*Plan, error) {
	if err := cfg.RequireSources(); err != nil {
		return nil, err
	}
	if len(cfg.Routes) == 0 {
		return nil, cfg.Errorf("routes", "is required: at least one route with a name and an output")
	}
	p := &Plan{cfg: running, sets: reserved.TableSets(cfg), outputTopics: cfg.OutputTopics(), variables: declareVariables()}
	p.reservedKeys = reserved.NewKeys(running, p.sets)
	for i, spec := range cfg.Routes {
		r, err := p.compileRoute(spec, settingPath{cfg, "routes"}.index(i))
		if err != nil {
			return nil, err
		}
		p.routes = append(p.routes, r)
	}
	if err := p.checkLookupKeys(); err != nil {
		return nil, err
	}
	return p, nil
}

// settingPath names a setting of the pipeline file, such as routes[2].kafka.topic, so that an error can give its line.
type settingPath struct {
	cfg  *config.Config
	path string
}

func (p settingPath) field(name string) settingPath { return settingPath{p.cfg, p.path + "." + name} }

func (p settingPath) index(i int) settingPath {
	return settingPath{p.cfg, fmt.Sprintf("%s[%d]", p.path, i)}
}

func (p settingPath) errorf(format string, args ...any) error {
	return p.cfg.Errorf(p.path, format, args...)
}

// The name's length is checked separately. With {1,100} in the pattern, each
// start of the program would copy the pattern's Unicode tables a hundred times.
var routeNamePattern = regexp.MustCompile(`^[\pL\pN._-]+$`)

func (p *Plan) compileRoute(spec *routerv1.Route, at settingPath) (*route, error) {
	r := &route{Route: spec, stores: p.storeOutputsOf(spec)}
	switch {
	case !routeNamePattern.MatchString(spec.Name) || utf8.RuneCountInString(spec.Name) > 100:
		return nil, at.field("name").errorf("expected a name of 1 to 100 letters, digits, dots, hyphens and underscores")
	case slices.ContainsFunc(p.routes, func(other *route) bool { return other.Name == spec.Name }):
		return nil, at.field("name").errorf("another route is named %q", spec.Name)
	case spec.Kafka == nil && !r.hasStores():
		names := sinks.Names()
		last := len(names) - 1
		return nil, at.errorf("has no output; expected %s or %s", strings.Join(names[:last], ", "), names[last])
	case spec.Merge && !r.hasStores():
		return nil, at.field("merge").errorf("only Redis keys and documents need it; tables may always share a topic")
	}
	// The order matters. A step can use the variables and the masks of the steps before it.
	for _, step := range []func(*route, settingPath) error{
		p.compileFilter, p.compileConditions, p.compileEach, p.compileFirstSeen, p.compileLookups, p.compileShape, p.compileKafka, p.compileStores,
	} {
		if err := step(r, at); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (p *Plan) compileShape(r *route, at settingPath) (err error) {
	r.shape, err = shape.Compile(r.Route, shape.Options{
		Each:              r.each,
		CompileExpression: func(source string) (*expr.Expr, error) { return p.compileExpression(r, source) },
		Errorf:            func(setting, format string, args ...any) error { return at.field(setting).errorf(format, args...) },
	})
	return err
}

// parseTemplate parses a template with the placeholders that the route's settings, as compiled so far, provide.
func (r *route) parseTemplate(text string, purpose template.Purpose, at settingPath) (*template.Template, error) {
	t, err := template.Parse(text, purpose, template.Scope{Item: r.each != nil, Date: r.firstSeen != nil})
	if err != nil {
		return nil, at.errorf("%v", err)
	}
	return t, nil
}

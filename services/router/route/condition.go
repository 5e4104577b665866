package route

import (
	"cmp"
	"errors"
	"slices"
	"strconv"

	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/expr"
)

const (
	rowVariable  = "row"
	oldVariable  = "old"
	itemVariable = "item"
)

// changeVariables are those that every expression sees.
var changeVariables = []string{rowVariable, oldVariable, "database", "schema", "table", "op", "ts"}

// language is what a plan's expressions share.
type language struct {
	env                          *expr.Env
	row, old, item, op, ts, date *expr.Variable
	// rows are the variables of lookups. Routes may use the same name.
	rows map[string]*expr.Variable
	// names are in the order of table.quoted.
	names [3]*expr.Variable
}

func newLanguage() language {
	env := &expr.Env{}
	anything := func(name string) *expr.Variable { return env.Declare(name, jsonscan.Absent) }
	text := func(name string) *expr.Variable { return env.Declare(name, jsonscan.String) }
	return language{
		env: env, row: anything(rowVariable), old: anything(oldVariable), item: anything(itemVariable),
		op: text("op"), ts: env.Declare("ts", jsonscan.Number), date: text(dateVariable), rows: map[string]*expr.Variable{},
		names: [...]*expr.Variable{text("database"), text("schema"), text("table")},
	}
}

// variables lists where the route's templates can take fields from.
func (r *route) variables() []string {
	names := []string{rowVariable}
	if r.each != nil {
		names = append(names, itemVariable)
	}
	if r.firstSeen != nil {
		names = append(names, dateVariable)
	}
	return names
}

// expression compiles a setting that sees the route's variables so far.
func (p *Plan) expression(r *route, source string, at place) (*expr.Expr, error) {
	names := slices.Concat(changeVariables, r.variables()[1:])
	for _, l := range r.lookups {
		names = append(names, l.name)
	}
	x, err := p.env.Compile(source, names...)
	if err != nil {
		return nil, at.errorf("%v", err)
	}
	for _, name := range x.Compares["op"] {
		if !isOp(name) {
			return nil, at.errorf("op is never %q; it is insert, update, delete or snapshot", name)
		}
	}
	return x, nil
}

func (p *Plan) compileConditions(r *route, at place) (err error) {
	if r.When != "" {
		if r.when, err = p.expression(r, r.When, at.at("when")); err != nil {
			return err
		}
		if !r.when.May(jsonscan.Bool) {
			return at.at("when").errorf("expected a condition, which is true or false")
		}
	}
	for i, name := range r.Unless {
		if earlier := p.Names(); len(earlier) == 0 {
			return at.at("unless").item(i).errorf("no route named %q comes before this one", name)
		} else if !slices.Contains(earlier, name) {
			return at.at("unless").item(i).errorf("no route named %q comes before this one; those that do are %s", name, quoted(earlier))
		} else if p.routes[slices.Index(earlier, name)].firstSeen != nil {
			return at.at("unless").item(i).errorf("route %q has first_seen, and unless would leave out the records that it holds back too; use when", name)
		}
	}
	if r.Each != "" {
		if r.each, err = p.expression(r, r.Each, at.at("each")); err != nil {
			return err
		}
		if !r.each.May(jsonscan.Array) {
			return at.at("each").errorf("expected an array")
		}
	}
	return nil
}

func expressionFailure(setting string, err error) *failure {
	if e, ok := errors.AsType[*expr.Error](err); ok && e.Unavailable {
		return failf(ReasonUnavailableValue, "%s: %v", setting, err)
	}
	return failf(ReasonExpressionFailed, "%s: %v", setting, err)
}

// view is the change in hand as expressions see it, and what the routes made of that.
type view struct {
	vars *expr.Vars
	// ready says that vars hold the change in hand. A plain route never asks for them.
	ready bool
	// verdicts has one entry for each of the change's targets.
	verdicts            []verdict
	row, time, elements []byte
}

// verdict is whether a route takes a change.
type verdict struct {
	// skip names the setting that kept the change out.
	skip string
	// failure is set if the route's condition or its outputs failed.
	failure *failure
	taken   bool
	// waitsFor is the route whose failed condition leaves it open whether unless lets the change in.
	// The change is then in that route's dead letter, and nowhere else.
	waitsFor *route
	// repeat says that first_seen let nothing of a taken change through.
	repeat bool
}

// undecided says that a failed condition, the route's own or an earlier one, gave no answer.
func (v *verdict) undecided() bool { return v.waitsFor != nil || v.failure != nil }

const (
	skipSet    = "tables_from"
	skipWhen   = "when"
	skipUnless = "unless"
)

var (
	noColumns = []byte("{}")
	quotedOps = [...][]byte{
		format.Insert: []byte(`"insert"`), format.Update: []byte(`"update"`),
		format.Delete: []byte(`"delete"`), format.Snapshot: []byte(`"snapshot"`),
	}
)

// varsOf fills in a view's variables, once for each change.
func (s *Splitter) varsOf(v *view) *expr.Vars {
	if v.ready {
		return v.vars
	}
	p, c := s.plan, s.change
	row, old := c.Row, c.Old
	if v == &s.then {
		v.row = appendFormerRow(v.row[:0], c)
		row, old = v.row, nil
	}
	if old == nil {
		old = noColumns
	}
	v.ready, v.vars.Textual, v.vars.Index, v.time = true, c.Textual, c.Index, strconv.AppendInt(v.time[:0], c.Time, 10)
	v.vars.Set(p.row, row, c.Unavailable...)
	v.vars.Set(p.old, old, c.Unavailable...)
	v.vars.Set(p.op, quotedOps[c.Op])
	v.vars.Set(p.ts, v.time)
	for i, name := range p.names {
		v.vars.Set(name, s.table.quoted[i])
	}
	return v.vars
}

// appendFormerRow puts an update's old values before the row's own, as the first of two members with a name counts.
func appendFormerRow(dst []byte, c *format.Change) []byte {
	dst = append(dst, '{')
	for _, object := range [...][]byte{c.Old, c.Row} {
		for name, value := range jsonscan.Members(object) {
			dst = append(appendName(dst, name), value...)
		}
	}
	return append(dst, '}')
}

// judge gives each target its verdict.
func (s *Splitter) judge(v *view, targets []target) {
	v.verdicts = v.verdicts[:0]
	for i := range targets {
		v.verdicts = append(v.verdicts, s.verdictOf(v, targets, i))
	}
}

func (s *Splitter) verdictOf(v *view, targets []target, i int) verdict {
	to := &targets[i]
	if to.member != nil && !to.member.in {
		return verdict{skip: skipSet}
	}
	if s.change.Op == format.Truncate { // It has no row to test, and may have removed any.
		return verdict{taken: true}
	}
	yields := false
	for _, other := range to.unless {
		if earlier := &v.verdicts[other]; earlier.undecided() {
			return verdict{waitsFor: cmp.Or(earlier.waitsFor, targets[other].route)}
		}
		yields = yields || v.verdicts[other].taken
	}
	if yields { // A condition need not make sense for a record that another route took.
		return verdict{skip: skipUnless}
	}
	if when := to.route.when; when != nil {
		// A delete may carry the key alone, so a failure on it means nothing where the key is all that counts.
		if holds, err := when.Test(s.varsOf(v)); err != nil && (s.change.Op != format.Delete || to.needsRow) {
			return verdict{failure: expressionFailure("when", err)}
		} else if err != nil || !holds {
			return verdict{skip: skipWhen}
		}
	}
	return verdict{taken: true}
}

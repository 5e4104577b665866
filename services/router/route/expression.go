package route

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/expr"
	"github.com/shunt-cdc/shunt/services/router/route/shape"
)

const (
	itemVariable = "item"
	dateVariable = "date"
)

// changeVariables are the variables that every expression can use.
var changeVariables = []string{"row", "old", "database", "schema", "table", "op", "ts"}

// variables declares the variables that all expressions of a Plan share.
type variables struct {
	env                          *expr.Env
	row, old, item, op, ts, date *expr.Variable
	// tableNames are database, schema and table, in the order of table.quotedNames.
	tableNames [3]*expr.Variable
	// lookups holds the variables of the lookups, by name. Lookups of different routes may share a name.
	lookups map[string]*expr.Variable
}

func declareVariables() variables {
	env := &expr.Env{}
	anything := func(name string) *expr.Variable { return env.Declare(name, jsonscan.Absent) }
	text := func(name string) *expr.Variable { return env.Declare(name, jsonscan.String) }
	return variables{
		env: env, row: anything("row"), old: anything("old"), item: anything(itemVariable),
		op: text("op"), ts: env.Declare("ts", jsonscan.Number), date: text(dateVariable), lookups: map[string]*expr.Variable{},
		tableNames: [...]*expr.Variable{text("database"), text("schema"), text("table")},
	}
}

// compileExpression compiles an expression with the variables that the route's settings, as compiled so far, provide.
func (p *Plan) compileExpression(r *route, source string) (*expr.Expr, error) {
	names := slices.Clone(changeVariables)
	if r.each != nil {
		names = append(names, itemVariable)
	}
	if r.firstSeen != nil {
		names = append(names, dateVariable)
	}
	for _, l := range r.lookups {
		names = append(names, l.name)
	}
	x, err := p.variables.env.Compile(source, names...)
	if err != nil {
		return nil, err
	}
	for _, name := range x.ComparedTexts["op"] {
		if !isRowOp(name) {
			return nil, fmt.Errorf("op is never %q; it is insert, update, delete or snapshot", name)
		}
	}
	return x, nil
}

// rowImage holds what has been computed for one version of the current row:
// the row as the change gives it, or the row as it was before an update.
type rowImage struct {
	former bool
	// vars holds the current row only if varsSet is true. A route without expressions never needs vars.
	vars    *expr.Vars
	varsSet bool
	// decisions has one entry for each of the row's bound routes. It is empty until decide is called.
	decisions []decision
	// Reused buffers, for the values of row, ts and each.
	formerRow, timestamp, items []byte
}

// reset prepares the image for the next row.
func (image *rowImage) reset() { image.varsSet, image.decisions = false, image.decisions[:0] }

var (
	emptyObject = []byte("{}")
	quotedOps   = [...][]byte{
		format.Insert: []byte(`"insert"`), format.Update: []byte(`"update"`),
		format.Delete: []byte(`"delete"`), format.Snapshot: []byte(`"snapshot"`),
	}
)

// varsOf returns the variables of an image. The first call for a row fills them in.
func (s *Splitter) varsOf(image *rowImage, row *changedRow) *expr.Vars {
	vars := image.vars
	if image.varsSet {
		return vars
	}
	declared, c := &s.plan.variables, row.change
	columns, old := c.Row, c.Old
	if image.former {
		image.formerRow = appendFormerRow(image.formerRow[:0], c)
		columns, old = image.formerRow, nil
	}
	if old == nil {
		old = emptyObject
	}
	image.varsSet, image.timestamp = true, strconv.AppendInt(image.timestamp[:0], c.Time, 10)
	vars.Textual, vars.Index = c.Textual, c.Index
	vars.Set(declared.row, columns, c.Unavailable...)
	vars.Set(declared.old, old, c.Unavailable...)
	vars.Set(declared.op, quotedOps[c.Op])
	vars.Set(declared.ts, image.timestamp)
	for i, name := range declared.tableNames {
		vars.Set(name, row.table.quotedNames[i])
	}
	return vars
}

// appendFormerRow appends the row as it was before an update. The object has the old values
// first, and then all new values. That is enough, because readers take the first member with a name.
func appendFormerRow(dst []byte, c *format.Change) []byte {
	dst = append(dst, '{')
	for _, object := range [...][]byte{c.Old, c.Row} {
		for name, value := range jsonscan.Members(object) {
			dst = append(shape.AppendMemberName(dst, name), value...)
		}
	}
	return append(dst, '}')
}

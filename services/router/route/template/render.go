package template

import (
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
	"github.com/shunt-cdc/shunt/services/router/route/shape"
)

// Values is what a Renderer fills the placeholders from: one changed row, as one route sees it.
type Values struct {
	Change *format.Change
	// KeyColumns is the route's key_columns. If it is empty, {pk} is the key that the record names, or else the column id.
	KeyColumns []string
	// Masks is the route's shape.Shape.TemplateMasks. It is nil for a route without masks.
	Masks *shape.EditTree
	// Item is the current element of the route's each, and Date is the day of its first_seen. Both are JSON.
	Item, Date []byte
	// Former selects the columns' values from before an update, where the change has such values.
	Former bool
}

// Renderer fills in bound templates. It holds only reused buffers and a cache,
// so it allocates nothing for a row. The zero value is ready.
type Renderer struct {
	primaryKey        primaryKeyCache
	editor            shape.Editor
	unescaped, masked []byte
	problem           Problem
}

// StartRow must be called before the first Append for each change. It drops the cached primary key.
func (r *Renderer) StartRow() { r.primaryKey.valid = false }

// Append appends the text of a bound template to dst. If a value cannot be used, the text
// is incomplete and Append returns a Problem, which is valid until the next call.
func (r *Renderer) Append(dst []byte, t *Template, v *Values) (_ []byte, problem *Problem) {
	for i := range t.parts {
		p := &t.parts[i]
		if p.kind == literalPart {
			dst = append(dst, p.text...)
			continue
		}
		// Only literal text follows the last value of a key, so that value needs no
		// escapes. A plain id therefore gives the key that a user would write by hand.
		how := encoding{purpose: t.purpose}
		if t.purpose.isKey() && dependOnRow(t.parts[i+1:]) {
			how.separator = t.parts[i+1].text[0]
		}
		switch p.kind {
		case primaryKeyPart:
			dst, problem = r.appendPrimaryKey(dst, v, how)
		case datePart:
			dst, problem = r.appendValue(dst, v.Date, nil, how)
		case itemPart:
			if dst, problem = r.appendValue(dst, shape.ValueAt(v.Item, p.path), v.Masks.At(p.path), how); problem != nil {
				problem.column = p.column
			}
		default:
			column := format.KeyColumn{Name: p.column, Value: jsonscan.LookupIn(v.Change.Index, v.Change.Row, p.path[0])}
			dst, problem = r.appendColumn(dst, v, &column, p.path[1:], how)
		}
		if problem != nil {
			return dst, problem
		}
	}
	return dst, nil
}

// encoding says how one value is written. appendEscaped explains the fields.
type encoding struct {
	purpose   Purpose
	separator byte
}

// appendPrimaryKey appends the key's columns, joined by keySeparator.
func (r *Renderer) appendPrimaryKey(dst []byte, v *Values, how encoding) (_ []byte, problem *Problem) {
	columns := r.primaryKey.columnsOf(v)
	if len(columns) == 0 {
		return dst, r.report(Problem{Cause: failNoPrimaryKey})
	}
	last := len(columns) - 1
	for i := range last {
		if dst, problem = r.appendColumn(dst, v, &columns[i], nil, encoding{how.purpose, keySeparator}); problem != nil {
			return dst, problem
		}
		dst = appendEscaped(dst, []byte{keySeparator}, how.purpose, 0)
	}
	return r.appendColumn(dst, v, &columns[last], nil, how)
}

// appendColumn appends the value at a path inside a column. An empty path selects the whole column.
func (r *Renderer) appendColumn(dst []byte, v *Values, column *format.KeyColumn, path []string, how encoding) (_ []byte, problem *Problem) {
	if slices.ContainsFunc(v.Change.Unavailable, func(name string) bool { return name == string(column.Name) }) {
		return dst, r.report(Problem{Unavailable: true, column: column.Name})
	}
	token := column.Value
	if v.Former {
		if old := jsonscan.Lookup(v.Change.Old, column.Name); old != nil {
			token = old
		}
	}
	if dst, problem = r.appendValue(dst, shape.ValueAt(token, path), v.Masks.Child(column.Name).At(path), how); problem != nil {
		problem.column = column.Name
	}
	return dst, problem
}

// appendValue appends the text of a JSON token, masked and escaped. The caller adds the column's name to a Problem.
func (r *Renderer) appendValue(dst, token []byte, masks *shape.EditTree, how encoding) ([]byte, *Problem) {
	if kind := jsonscan.KindOf(token); kind <= jsonscan.Null {
		return dst, r.report(Problem{kind: kind})
	}
	if masks != nil && how.purpose != StateKey {
		if how.purpose == StoreKey && masks.HasPartialMask() {
			return dst, r.report(Problem{Cause: PartlyMaskedKey})
		}
		var f *failure.Failure
		if r.masked, f = r.editor.AppendMasked(r.masked[:0], token, masks); f != nil {
			return dst, r.report(Problem{Cause: f})
		}
		token = r.masked
	}
	r.unescaped = r.unescaped[:0]
	return appendEscaped(dst, jsonscan.Text(token, &r.unescaped), how.purpose, how.separator), nil
}

// report returns the problem in the Renderer's own memory, which avoids an allocation.
func (r *Renderer) report(problem Problem) *Problem {
	r.problem = problem
	return &r.problem
}

var defaultKeyColumns = []string{"id"}

// primaryKeyCache holds the primary key of the current change, because most outputs of a change need that key.
type primaryKeyCache struct {
	valid bool
	// keyColumns is the Values.KeyColumns for which columns was found.
	keyColumns []string
	// columns points into the change's reader or into buffer.
	columns, buffer []format.KeyColumn
}

// columnsOf returns the columns of {pk}. It returns none if the record says that the table has no primary key.
func (k *primaryKeyCache) columnsOf(v *Values) []format.KeyColumn {
	if !k.valid || !slices.Equal(k.keyColumns, v.KeyColumns) {
		k.valid, k.keyColumns, k.columns = true, v.KeyColumns, k.find(v.Change, v.KeyColumns)
	}
	return k.columns
}

func (k *primaryKeyCache) find(c *format.Change, names []string) []format.KeyColumn {
	if len(names) == 0 {
		if columns, state := c.Key(); state != format.KeyUnknown {
			return columns
		}
		names = defaultKeyColumns
	}
	k.buffer = slices.Grow(k.buffer[:0], len(names))[:len(names)]
	for i, name := range names {
		k.buffer[i] = format.KeyColumn{Name: append(k.buffer[i].Name[:0], name...), Value: jsonscan.LookupIn(c.Index, c.Row, name)}
	}
	return k.buffer
}

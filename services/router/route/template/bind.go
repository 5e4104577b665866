package template

import (
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/format"
)

// Names holds the values of the placeholders that are the same for all rows of one table and operation.
type Names struct {
	Database, Schema, Table string
	// Op must not be format.Truncate, which has no row to write.
	Op format.Op
}

// opLetters holds the values of {OP}.
var opLetters = [...]string{format.Insert: "I", format.Update: "U", format.Delete: "D", format.Snapshot: "I"}

// Bind returns the template with the names filled in. The result has only literal text and
// placeholders that depend on the row. The result for a nil template is nil.
func (t *Template) Bind(names Names) *Template {
	if t == nil {
		return nil
	}
	return t.fill(map[string]string{
		"database": names.Database, "schema": names.Schema,
		"table": names.Table, "TABLE": strings.ToUpper(names.Table),
		"op": names.Op.String(), "OP": opLetters[names.Op],
	})
}

// BindTable returns the template with only {table} and {TABLE} filled in.
func (t *Template) BindTable(table string) *Template {
	return t.fill(map[string]string{"table": table, "TABLE": strings.ToUpper(table)})
}

// fill replaces each placeholder that values has by its escaped value.
func (t *Template) fill(values map[string]string) *Template {
	if !slices.ContainsFunc(t.parts, func(p part) bool { return p.kind == namePart }) {
		return t
	}
	var separator byte
	if t.purpose.isKey() {
		separator = keySeparator
	}
	bound := &Template{purpose: t.purpose}
	for _, p := range t.parts {
		switch value, known := values[p.text]; {
		case p.kind == literalPart:
			bound.addLiteral(p.text)
		case known:
			bound.addLiteral(string(appendEscaped(nil, []byte(value), t.purpose, separator)))
		default:
			bound.parts = append(bound.parts, p)
		}
	}
	return bound
}

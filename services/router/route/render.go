package route

import (
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// scope is what a route sees of the change in hand.
type scope struct {
	route  *route
	change *format.Change
	// item is the element in hand, for a route with each.
	item []byte
	// date is the day in hand as JSON, for a route with first_seen.
	date []byte
	// before makes templates see the row as it was before an update.
	before bool
}

// purpose says how a template's values are written.
type purpose uint8

const (
	forKey purpose = iota
	// forState is a key that reaches no output, and so has no masks.
	forState
	// forRedisKey is for a document's id too.
	forRedisKey
	forTopic
	forIndex
	forHeader
)

// renderer fills in templates. It keeps its buffers, so that it allocates nothing per row.
type renderer struct {
	scope
	primaryKey   primaryKey
	field        format.KeyColumn
	text, masked []byte
	editor       editor
	// gap says why the last render failed.
	gap gap
}

// A gap is a value that a template could not use. Many are expected, so it is put into words only on demand.
type gap struct {
	column []byte
	kind   jsonscan.Kind
	// cause is set for a gap that is not about one column.
	cause       *failure
	unavailable bool
}

// unreadable says that the value is there, but that its masks could not be applied.
func (g gap) unreadable() bool { return g.cause != nil && g.cause.reason == ReasonInvalidJSONText }

func (g gap) failure(setting string) *failure {
	switch column := clip(string(g.column)); {
	case g.cause != nil:
		return g.cause
	case g.unavailable:
		return failf(ReasonUnavailableValue, "%s needs column %q, which the source left out as unchanged; give the table REPLICA IDENTITY FULL", setting, column)
	default:
		return failf(ReasonMissingKey, "%s needs column %q, which is %v", setting, column, g.kind)
	}
}

// render appends a bound template to dst. If it fails, r.gap says why.
func (r *renderer) render(dst []byte, t template, use purpose) (_ []byte, ok bool) {
	for i := range t {
		p := &t[i]
		if p.kind == literalPart {
			dst = append(dst, p.text...)
			continue
		}
		// Nothing but fixed text follows a key's last value, so that needs no
		// escapes, and a plain id gives the key that anyone would write by hand.
		var separator byte
		if use <= forRedisKey && t[i+1:].perRow() {
			separator = t[i+1].text[0]
		}
		switch p.kind {
		case keyPart:
			dst, ok = r.appendKey(dst, use, separator)
		case datePart:
			dst, ok = r.appendValue(dst, r.date, nil, use, separator)
		default:
			dst, ok = r.appendField(dst, p, use, separator)
		}
		if !ok {
			return dst, false
		}
	}
	return dst, true
}

func (r *renderer) appendKey(dst []byte, use purpose, separator byte) (_ []byte, ok bool) {
	columns := r.keyColumns()
	r.gap = gap{cause: failNoKey}
	for i, column := range columns {
		if i == len(columns)-1 {
			return r.appendColumn(dst, column, nil, use, separator)
		}
		if dst, ok = r.appendColumn(dst, column, nil, use, keySeparator); !ok {
			break
		}
		dst = appendText(dst, []byte{keySeparator}, use, 0)
	}
	return dst, false
}

var defaultKey = []string{"id"}

// primaryKey is the key of the change in hand, which most of its outputs ask for.
type primaryKey struct {
	found bool
	// names are the key_columns that it was found by.
	names           []string
	columns, buffer []format.KeyColumn
}

func (r *renderer) keyColumns() []format.KeyColumn {
	if k := &r.primaryKey; !k.found || !slices.Equal(k.names, r.route.KeyColumns) {
		k.found, k.names = true, r.route.KeyColumns
		k.columns = k.find(r.change)
	}
	return r.primaryKey.columns
}

func (k *primaryKey) find(c *format.Change) []format.KeyColumn {
	names := k.names
	if len(names) == 0 {
		if columns, state := c.Key(); state != format.KeyUnknown {
			return columns
		}
		names = defaultKey
	}
	k.buffer = slices.Grow(k.buffer[:0], len(names))[:len(names)]
	for i, name := range names {
		k.buffer[i] = format.KeyColumn{Name: append(k.buffer[i].Name[:0], name...), Value: jsonscan.LookupIn(c.Index, c.Row, name)}
	}
	return k.buffer
}

func (r *renderer) appendField(dst []byte, p *part, use purpose, separator byte) ([]byte, bool) {
	column := &r.field
	if !p.fromItem() {
		column.Name, column.Value = append(column.Name[:0], p.path[1]...), jsonscan.LookupIn(r.change.Index, r.change.Row, p.path[1])
		return r.appendColumn(dst, *column, p.path[2:], use, separator)
	}
	column.Name = append(column.Name[:0], p.text...)
	r.gap = gap{column: column.Name}
	return r.appendValue(dst, follow(r.item, p.path[1:]), r.route.masks.inTemplates.at(p.path[1:]), use, separator)
}

func follow(token []byte, path []string) []byte {
	for _, name := range path {
		token = jsonscan.Lookup(token, name)
	}
	return token
}

// appendColumn writes a column of the row, or what lies at a path inside it.
func (r *renderer) appendColumn(dst []byte, column format.KeyColumn, inside []string, use purpose, separator byte) ([]byte, bool) {
	token := column.Value
	if r.before {
		if old := jsonscan.Lookup(r.change.Old, column.Name); old != nil {
			token = old
		}
	}
	if r.gap = (gap{column: column.Name, unavailable: r.isUnavailable(column.Name)}); r.gap.unavailable {
		return dst, false
	}
	return r.appendValue(dst, follow(token, inside), r.route.masks.inTemplates.child(column.Name).at(inside), use, separator)
}

func (r *renderer) appendValue(dst, token []byte, masks *edit, use purpose, separator byte) ([]byte, bool) {
	if r.gap.kind = jsonscan.KindOf(token); r.gap.kind <= jsonscan.Null {
		return dst, false
	}
	if masks != nil && use != forState {
		if use == forRedisKey && masks.hidesPartly() {
			r.gap.cause = failPartialKey
			return dst, false
		}
		r.masked = r.editor.apply(r.masked[:0], token, masks, nil)
		if r.gap.cause = r.editor.takeFailure(); r.gap.cause != nil {
			return dst, false
		}
		token = r.masked
	}
	r.text = r.text[:0]
	return appendText(dst, jsonscan.Text(token, &r.text), use, separator), true
}

func appendText(dst, text []byte, use purpose, separator byte) []byte {
	switch {
	case use == forTopic:
		return appendTopicText(dst, text)
	case use == forIndex:
		return appendIndexText(dst, text)
	case separator != 0:
		return appendKeyText(dst, text, separator)
	default:
		return append(dst, text...)
	}
}

func (s *scope) isUnavailable(column []byte) bool {
	return slices.ContainsFunc(s.change.Unavailable, func(name string) bool { return name == string(column) })
}

package route

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/format"
)

// A template is a topic, key or header with placeholders. Binding it to a table
// and an operation leaves only text and what differs from row to row.
type template []part

type part struct {
	kind partKind
	// text is the literal text, or the placeholder's name.
	text string
	// path leads to a field, starting with the variable that holds it.
	path []string
}

type partKind uint8

const (
	literalPart partKind = iota
	namePart             // known from the table and the operation
	keyPart              // {pk}
	fieldPart            // {row.column}
	datePart             // {date}
)

var (
	templateToken = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+`)
	nameParts     = []string{"database", "schema", "table", "TABLE", "op", "OP"}
	opLetters     = [...]string{format.Insert: "I", format.Update: "U", format.Delete: "D", format.Snapshot: "I"}
)

// parseTemplate reads a template whose fields may come from the given variables.
func parseTemplate(text string, variables []string) (template, error) {
	if text == "" {
		return nil, errors.New("is required")
	}
	var t template
	objects := slices.DeleteFunc(slices.Clone(variables), func(name string) bool { return !isOfChange(name) })
	for _, token := range templateToken.FindAllString(text, -1) {
		name := strings.Trim(token, "{}")
		path := strings.Split(name, ".")
		switch {
		case token == "{{" || token == "}}":
			t = t.withText(token[:1])
		case token == name:
			t = t.withText(token)
		case len(token) == 1:
			return nil, fmt.Errorf("has an unmatched %s; write it twice for the character itself", token)
		case slices.Contains(nameParts, name):
			t = append(t, part{kind: namePart, text: name})
		case name == "pk":
			t = append(t, part{kind: keyPart, text: name})
		case name == dateVariable && slices.Contains(variables, name):
			t = append(t, part{kind: datePart, text: name})
		case name == dateVariable:
			return nil, errors.New("{date} is known only after first_seen")
		case slices.Contains(objects, path[0]) && name != "row" && !slices.Contains(path, ""):
			t = append(t, part{kind: fieldPart, text: name, path: path})
		default:
			return nil, fmt.Errorf("unknown placeholder %s; expected {%s}, {pk} or {%s.column}",
				token, strings.Join(nameParts, "}, {"), strings.Join(objects, ".column}, {"))
		}
	}
	return t, nil
}

// parseKey is parseTemplate for a key, whose values must be told apart afterwards.
func parseKey(text string, variables []string) (template, error) {
	t, err := parseTemplate(text, variables)
	for i, p := range t {
		if p.perRow() && t[i+1:].perRow() && (t[i+1].kind != literalPart || t[i+1].text[0] == keyEscape) {
			return nil, fmt.Errorf("needs a separator such as : after {%s}, or two rows could share a key", p.text)
		}
	}
	return t, err
}

func (t template) withText(text string) template {
	if last := len(t) - 1; last >= 0 && t[last].kind == literalPart {
		t[last].text += text
		return t
	}
	return append(t, part{text: text})
}

func (p part) perRow() bool { return p.kind >= keyPart }

func (p part) fromItem() bool { return p.kind == fieldPart && p.path[0] == itemVariable }

func (t template) perRow() bool { return slices.ContainsFunc(t, part.perRow) }

func (t template) uses(names ...string) bool {
	return slices.ContainsFunc(t, func(p part) bool { return p.kind != literalPart && slices.Contains(names, p.text) })
}

// prefix is the text that everything made from the template starts with.
func (t template) prefix() string {
	if t[0].kind != literalPart {
		return ""
	}
	return t[0].text
}

// filledWith returns the text that the template gives if every placeholder is filling.
func (t template) filledWith(filling string) string {
	var text strings.Builder
	for _, p := range t {
		if p.kind == literalPart {
			text.WriteString(p.text)
		} else {
			text.WriteString(filling)
		}
	}
	return text.String()
}

// bind fills in the names, each passed through escape.
func (t template) bind(tbl *table, op format.Op, escape func(string) string) template {
	values := []string{tbl.database, tbl.schema, tbl.name, strings.ToUpper(tbl.name), op.String(), opLetters[op]}
	var bound template
	for _, p := range t {
		switch p.kind {
		case literalPart:
			bound = bound.withText(p.text)
		case namePart:
			bound = bound.withText(escape(values[slices.Index(nameParts, p.text)]))
		default:
			bound = append(bound, p)
		}
	}
	return bound
}

// String shows the template with its remaining placeholders.
func (t template) String() string {
	var text strings.Builder
	for _, p := range t {
		if p.kind == literalPart {
			text.WriteString(p.text)
		} else {
			text.WriteString("{" + p.text + "}")
		}
	}
	return text.String()
}

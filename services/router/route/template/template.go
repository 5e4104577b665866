// Package template implements the texts with placeholders in a route, such as the topic
// "DWD_{TABLE}_{OP}" or the key "user:{row.id}".
//
// A template goes through three steps:
//
//  1. Parse reads the template, once for a pipeline file (this file).
//  2. Template.Bind fills in the table's names and the operation, once for a table and operation (bind.go).
//  3. Renderer.Append fills in the values of a row, once for each write (render.go).
//
// Values are escaped, so that different values never give the same topic or key (escape.go).
// A Template never changes, so goroutines may share it. A Renderer belongs to one goroutine.
package template

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Purpose says what a template's text is used for. The purpose decides how values are escaped and masked.
type Purpose uint8

const (
	// KafkaKey is the key of a Kafka record.
	KafkaKey Purpose = iota
	// StateKey is the key of a lookup or of first_seen. It reaches no output, so masks do not apply to it.
	StateKey
	// StoreKey is the key of a row in a store. It must not hold a partly masked value, or rows would share keys.
	StoreKey
	// Name is the name of a topic or of a store's namespace. Values are escaped to the characters that Kafka allows in a topic.
	Name
	// LowerCaseName is a Name whose values are also put in lower case.
	LowerCaseName
	// Header is the value of a Kafka header. Nothing is escaped.
	Header
)

func (p Purpose) isKey() bool { return p <= StoreKey }

// Template is a parsed template: a sequence of literal texts and placeholders.
type Template struct {
	parts   []part
	purpose Purpose
}

type part struct {
	kind partKind
	// text is the literal text, or the placeholder without its braces.
	text string
	// path is the placeholder's names after "row" or "item".
	path []string
	// column is the first name of a columnPart's path. For an itemPart it is the whole placeholder, which only failures use.
	column []byte
}

type partKind uint8

const (
	literalPart partKind = iota
	namePart             // one of namePlaceholders, which Bind fills in
	// The kinds below differ from row to row.
	primaryKeyPart // {pk}
	columnPart     // {row.column} or {row.column.member}
	itemPart       // {item} or {item.member}
	datePart       // {date}
)

func (p part) dependsOnRow() bool { return p.kind >= primaryKeyPart }

var (
	tokenPattern     = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+`)
	namePlaceholders = []string{"database", "schema", "table", "TABLE", "op", "OP"}
)

// Scope lists the placeholders that only some routes have.
type Scope struct {
	// Item allows {item} and {item.member}, in a route with each.
	Item bool
	// Date allows {date}, in a route with first_seen.
	Date bool
}

// Parse reads a template. The error is worded to follow the name of the template's setting.
func Parse(text string, purpose Purpose, scope Scope) (*Template, error) {
	if text == "" {
		return nil, errors.New("is required")
	}
	t := &Template{purpose: purpose}
	for _, token := range tokenPattern.FindAllString(text, -1) {
		switch {
		case token == "{{" || token == "}}":
			t.addLiteral(token[:1])
		case token == "{" || token == "}":
			return nil, fmt.Errorf("has an unmatched %s; write it twice for the character itself", token)
		case token[0] != '{':
			t.addLiteral(token)
		default:
			p, err := parsePlaceholder(strings.Trim(token, "{}"), scope)
			if err != nil {
				return nil, err
			}
			t.parts = append(t.parts, p)
		}
	}
	if err := t.checkSeparators(); err != nil {
		return nil, err
	}
	return t, nil
}

// MustParse is Parse for a constant text. It panics if the text is wrong.
func MustParse(text string, purpose Purpose) *Template {
	t, err := Parse(text, purpose, Scope{})
	if err != nil {
		panic(err)
	}
	return t
}

func parsePlaceholder(name string, scope Scope) (part, error) {
	path := strings.Split(name, ".")
	switch isPath := !slices.Contains(path, ""); {
	case slices.Contains(namePlaceholders, name):
		return part{kind: namePart, text: name}, nil
	case name == "pk":
		return part{kind: primaryKeyPart, text: name}, nil
	case name == "date" && scope.Date:
		return part{kind: datePart, text: name}, nil
	case name == "date":
		return part{}, errors.New("{date} is known only after first_seen")
	case isPath && path[0] == "row" && len(path) > 1:
		return part{columnPart, name, path[1:], []byte(path[1])}, nil
	case isPath && path[0] == "item" && scope.Item:
		return part{itemPart, name, path[1:], []byte(name)}, nil
	}
	columns := "{row.column}"
	if scope.Item {
		columns += ", {item.column}"
	}
	return part{}, fmt.Errorf("unknown placeholder {%s}; expected {%s}, {pk} or %s", name, strings.Join(namePlaceholders, "}, {"), columns)
}

// checkSeparators requires a separator after each value of a key except the last value.
// Without a separator, the values "1", "23" and the values "12", "3" would give the same key.
func (t *Template) checkSeparators() error {
	if !t.purpose.isKey() {
		return nil
	}
	for i, p := range t.parts {
		if rest := t.parts[i+1:]; p.dependsOnRow() && dependOnRow(rest) && (rest[0].kind != literalPart || rest[0].text[0] == keyEscape) {
			return fmt.Errorf("needs a separator such as : after {%s}, or two rows could share a key", p.text)
		}
	}
	return nil
}

// addLiteral appends text. It joins the text to a literal part before it, so two literal parts are never adjacent.
func (t *Template) addLiteral(text string) {
	if last := len(t.parts) - 1; last >= 0 && t.parts[last].kind == literalPart {
		t.parts[last].text += text
	} else {
		t.parts = append(t.parts, part{text: text})
	}
}

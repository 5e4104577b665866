package template

import (
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/router/route/shape"
)

// This file has the questions about a template that can be answered without a row.

// DependsOnRow says whether the template has a placeholder that Bind does not fill in.
func (t *Template) DependsOnRow() bool { return dependOnRow(t.parts) }

func dependOnRow(parts []part) bool {
	for i := range parts {
		if parts[i].dependsOnRow() {
			return true
		}
	}
	return false
}

// UsesTable says whether the template has {table} or {TABLE}.
func (t *Template) UsesTable() bool { return t.uses("table", "TABLE") }

// UsesOp says whether the template has {op} or {OP}.
func (t *Template) UsesOp() bool { return t.uses("op", "OP") }

// UsesPrimaryKey says whether the template has {pk}.
func (t *Template) UsesPrimaryKey() bool { return t.uses("pk") }

// UsesItem says whether the template has {item} or {item.member}.
func (t *Template) UsesItem() bool {
	return slices.ContainsFunc(t.parts, func(p part) bool { return p.kind == itemPart })
}

func (t *Template) uses(placeholders ...string) bool {
	return slices.ContainsFunc(t.parts, func(p part) bool { return p.kind != literalPart && slices.Contains(placeholders, p.text) })
}

// UsesPartlyMasked says whether the template holds a column that is masked with keep_last. For {pk}
// it checks only keyColumns. Key columns that come from the record are checked when a row is rendered.
func (t *Template) UsesPartlyMasked(masks *shape.EditTree, keyColumns []string) bool {
	return slices.ContainsFunc(t.parts, func(p part) bool {
		if p.kind == columnPart || p.kind == itemPart {
			return masks.At(p.path).HasPartialMask()
		}
		return p.kind == primaryKeyPart && slices.ContainsFunc(keyColumns, func(name string) bool {
			return masks.Child([]byte(name)).HasPartialMask()
		})
	})
}

// Prefix returns the literal text at the start of the template. It is empty if the template starts with a placeholder.
func (t *Template) Prefix() string { return t.parts[0].literal() }

// Suffix returns the literal text at the end of the template. It is empty if the template ends with a placeholder.
func (t *Template) Suffix() string { return t.parts[len(t.parts)-1].literal() }

func (p part) literal() string {
	if p.kind != literalPart {
		return ""
	}
	return p.text
}

// MayMatch says whether the template may give a text that has the prefix and the suffix.
// It assumes that a placeholder can be any text, so only the result false is certain.
func (t *Template) MayMatch(prefix, suffix string) bool {
	return (strings.HasPrefix(t.Prefix(), prefix) || strings.HasPrefix(prefix, t.Prefix())) &&
		(strings.HasSuffix(t.Suffix(), suffix) || strings.HasSuffix(suffix, t.Suffix()))
}

// FilledWith returns the template's text with the same value in each placeholder. The value is not escaped.
func (t *Template) FilledWith(value string) string {
	return t.join(func(part) string { return value })
}

// String returns the template's text with its remaining placeholders in braces.
func (t *Template) String() string {
	return t.join(func(p part) string { return "{" + p.text + "}" })
}

func (t *Template) join(placeholderText func(part) string) string {
	var text strings.Builder
	for _, p := range t.parts {
		if p.kind == literalPart {
			text.WriteString(p.text)
		} else {
			text.WriteString(placeholderText(p))
		}
	}
	return text.String()
}

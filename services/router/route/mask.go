package route

import (
	"slices"
	"strings"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/router/expr"
)

// mask is one entry of a route's `mask`.
type mask struct {
	*routerv1.Mask
	name string
	path []string
	// missing is the dead letter for a row that lacks the column.
	missing *failure
}

// masks are all of a route's. A mask's name is that of an output member, and of a column of row, old, item and each looked-up row.
type masks struct {
	list []*mask
	tree *edit
	// inTemplates also has the columns that reach the output only under a masked name.
	inTemplates *edit
}

var failPartialKey = failf(ReasonMissingKey, "a Redis key or a document's id cannot hold a column masked with keep_last, or rows would share keys; use hash_key")

func (r *route) compileMasks(at place) error {
	for _, entry := range r.Mask {
		if (entry.Value.KeepLast == nil) == (entry.Value.HashKey == "") {
			return at.at("mask").at(entry.Name).errorf("expected exactly one of keep_last and hash_key, which must not be empty")
		}
		m := &mask{entry.Value, entry.Name, strings.Split(entry.Name, "."),
			failf(ReasonMaskedColumnMissing, "mask: the row has no %q; correct the name, or set optional: true", entry.Name)}
		r.masks = masks{append(r.masks.list, m), r.masks.tree.withName(m.name, m), r.masks.inTemplates.withName(m.name, m)}
	}
	if r.each == nil {
		return nil
	}
	// Masks know an item's members by their own names, not by the array's.
	if err := r.checkDerived(r.each, at.at("each")); err != nil {
		return err
	}
	// The array holds the items, so any copy of it needs their masks.
	ofItems := (*edit)(nil).graft(nil, r.masks.tree)
	for _, path := range r.each.Reads {
		if isOfChange(path[0]) && len(path) > 1 {
			r.masks.tree, r.masks.inTemplates = r.masks.tree.graft(path[1:], ofItems), r.masks.inTemplates.graft(path[1:], ofItems)
		}
	}
	return nil
}

func (r *route) hasMasks() bool { return len(r.Mask) > 0 }

func isOfChange(variable string) bool {
	return variable == rowVariable || variable == oldVariable || variable == itemVariable
}

func (r *route) holdsColumns(variable string) bool {
	return isOfChange(variable) || slices.ContainsFunc(r.lookups, func(l lookup) bool { return l.name == variable })
}

// checkDerived refuses an expression that could carry a masked column's clear value into an output.
func (r *route) checkDerived(x *expr.Expr, at place) error {
	for _, path := range x.Reads {
		m := r.masks.tree.at(path[1:]).find(func(m *mask) bool { return !m.AllowDerived })
		if m != nil && r.holdsColumns(path[0]) && !x.IsCondition() {
			return at.errorf("could reveal the masked column %q; mask the result too, or give that mask allow_derived: true", m.name)
		}
	}
	return nil
}

// maskSources keeps keys and headers from showing what a masked member was made of, unless the output shows that anyway.
func (r *route) maskSources(b *binding) {
	for _, path := range b.value.Reads {
		if isOfChange(path[0]) && (len(path) > 1 || !b.masks.whole()) && !r.shape.shows(path) {
			r.masks.inTemplates = r.masks.inTemplates.graft(path[1:], b.masks)
		}
	}
}

func (r *route) hidesPartly(p part) bool {
	if p.kind == fieldPart {
		return r.masks.inTemplates.at(p.path[1:]).hidesPartly()
	}
	return p.kind == keyPart && slices.ContainsFunc(r.KeyColumns, func(name string) bool {
		return r.masks.inTemplates.at([]string{name}).hidesPartly()
	})
}

// checkMasked fails if a mask found nothing to hide, since a misspelt name would leave the real column in the clear.
func (s *Splitter) checkMasked(base []byte) *failure {
	for _, m := range s.route.masks.list {
		if m.Optional || slices.Contains(s.editor.applied, m) || slices.Contains(s.shaped.placeholders, m.name) {
			continue
		}
		// The column may be in the key alone.
		if follow(base, m.path) == nil && follow(s.change.Row, m.path) == nil {
			return m.missing
		}
	}
	return nil
}

package route

import (
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/expr"
)

// shape is a route's select, add and drop, compiled.
type shape struct {
	// selects says that the bindings are all there is. Otherwise they follow the members of the row or item.
	selects  bool
	bindings []*binding
	// shared counts the leading bindings that are the same for all of a row's elements.
	shared int
	// drops has the members that add replaces, too.
	drops *edit
}

// binding is a member of select or add.
type binding struct {
	name, setting string
	quoted        []byte
	value         *expr.Expr
	// masks are for the member by its own name, and sourceMasks for the column that a plain path copies.
	masks, sourceMasks *edit
	// drops are those within the member.
	drops *edit
}

func (p *Plan) compileShape(r *route, at place) error {
	if len(r.Select)+len(r.Add)+len(r.Drop)+len(r.Mask) == 0 {
		return nil
	}
	r.shape = &shape{selects: len(r.Select) > 0}
	setting, entries := "add", r.Add
	if r.shape.selects {
		if setting, entries = "select", r.Select; len(r.Add)+len(r.Drop) > 0 {
			return at.at("select").errorf("names all of the output's members, so it excludes add and drop")
		}
	}
	if err := r.compileMasks(at); err != nil {
		return err
	}
	for _, name := range r.Drop {
		r.shape.drops = r.shape.drops.withName(name, nil)
	}
	for _, entry := range entries {
		if err := p.compileBinding(r, setting, entry.Name, entry.Value, at.at(setting).at(entry.Name)); err != nil {
			return err
		}
	}
	for _, b := range r.shape.bindings {
		if b.masks != nil {
			r.maskSources(b)
		}
	}
	for _, b := range r.shape.bindings {
		if !r.shape.selects || r.hasMasks() || len(b.value.Path) == 0 || b.value.Path[0] != rowVariable {
			break
		}
		r.shape.shared++
	}
	return nil
}

func (p *Plan) compileBinding(r *route, setting, name, source string, at place) error {
	if slices.Contains(r.Drop, name) {
		return at.errorf("is in drop too")
	}
	x, err := p.expression(r, source, at)
	if err != nil {
		return err
	}
	b := &binding{name: name, setting: setting + "." + name, quoted: jsonscan.AppendQuoted(nil, name), value: x, masks: r.masks.tree.at([]string{name})}
	b.drops = b.drops.graft(nil, r.shape.drops.at([]string{name}))
	r.shape.bindings, r.shape.drops = append(r.shape.bindings, b), r.shape.drops.with([]string{name}, nil)
	switch {
	case b.masks.whole():
	case x.Path == nil:
		return r.checkDerived(x, at)
	case r.holdsColumns(x.Path[0]) && r.masks.tree.at(x.Path[1:]) != b.masks:
		b.sourceMasks = r.masks.tree.at(x.Path[1:])
	}
	return nil
}

// shows says whether the output has the value at a path, under a name that no mask has.
func (sh *shape) shows(path []string) bool {
	return !sh.selects && !sh.drops.at(path[1:]).whole() ||
		slices.ContainsFunc(sh.bindings, func(b *binding) bool { return b.masks == nil && slices.Equal(b.value.Path, path) })
}

// shaped is the output in hand.
type shaped struct {
	value []byte
	// placeholders names its members whose values the source left out.
	placeholders     []string
	computed, masked []byte
	// sharedBytes is how much of value the row's next element can keep, or 0.
	sharedBytes int
}

// reshape builds s.shaped from a row or an item.
func (s *Splitter) reshape(base []byte, placeholders []string) *failure {
	sh, out := s.route.shape, &s.shaped
	if out.sharedBytes > 0 {
		out.value, out.placeholders = out.value[:out.sharedBytes], out.placeholders[:0]
		return s.finishShape(base, sh.bindings[sh.shared:])
	}
	out.value, out.placeholders, s.editor.applied = append(out.value[:0], '{'), out.placeholders[:0], s.editor.applied[:0]
	if !sh.selects {
		if kind := jsonscan.KindOf(base); kind != jsonscan.Object {
			return failf(ReasonExpressionFailed, "each: an element is %v, and add, drop and mask need an object; use select", kind)
		}
		out.value = s.editor.members(out.value, base, s.change.Index, s.route.masks.tree, sh.drops, placeholders)
		if f := s.editor.takeFailure(); f != nil {
			return f
		}
		for i, name := range placeholders {
			if !sh.drops.at(placeholders[i : i+1]).whole() {
				out.placeholders = append(out.placeholders, name)
			}
		}
	}
	if f := s.addMembers(sh.bindings[:sh.shared]); f != nil {
		return f
	}
	if sh.shared > 0 && len(out.placeholders) == 0 {
		out.sharedBytes = len(out.value)
	}
	return s.finishShape(base, sh.bindings[sh.shared:])
}

func (s *Splitter) finishShape(base []byte, rest []*binding) *failure {
	if f := s.addMembers(rest); f != nil {
		return f
	}
	s.shaped.value = append(s.shaped.value, '}')
	return s.checkMasked(base)
}

func (s *Splitter) addMembers(bindings []*binding) *failure {
	if len(bindings) == 0 {
		return nil
	}
	vars, out := s.varsOf(&s.now), &s.shaped
	// Most members are copies, with nothing to compute, mask or keep.
	copies := len(s.change.Unavailable) == 0 && !s.route.hasMasks()
	for _, b := range bindings {
		if copies && b.value.Path != nil && b.drops == nil {
			if token := b.value.Token(vars); token != nil {
				out.value = append(appendName(out.value, b.quoted), token...)
			}
		} else if f := s.addMember(b, vars); f != nil {
			return f
		}
	}
	return nil
}

func (s *Splitter) addMember(b *binding, vars *expr.Vars) *failure {
	out := &s.shaped
	token, err := b.value.JSON(vars, &out.computed)
	switch {
	case err != nil:
		return expressionFailure(b.setting, err)
	case token == nil:
		return nil
	case b.value.Placeholder(vars):
		out.value, out.placeholders = append(appendName(out.value, b.quoted), token...), append(out.placeholders, b.name)
		return nil
	case b.sourceMasks != nil:
		out.masked = s.editor.apply(out.masked[:0], token, b.sourceMasks, nil)
		token = out.masked
	}
	out.value = s.editor.apply(appendName(out.value, b.quoted), token, b.masks, b.drops)
	return s.editor.takeFailure()
}

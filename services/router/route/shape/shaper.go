package shape

import (
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/expr"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

// Value is a row, an item or an output.
type Value struct {
	JSON []byte
	// Unavailable names the members that the source did not send. They hold the source's placeholder.
	Unavailable []string
}

// Shaper applies Shapes. It holds only reused buffers and a cache. The zero value is ready.
type Shaper struct {
	editor           Editor
	out              Value
	computed, masked []byte
	// The start of out.JSON holds the first sharedMembers of lastShape, and the row's next output may keep
	// that text. sharedEnds has the length of out.JSON after each of those members. It is empty if nothing can be kept.
	lastShape  *Shape
	sharedEnds []int
}

// StartRow must be called before the first Apply for each row.
func (s *Shaper) StartRow() { s.sharedEnds = s.sharedEnds[:0] }

// Apply builds the output for base, which is the change's row or one item of the route's each. The
// result is valid until the next call. vars may be nil if the Shape has no expressions.
func (s *Shaper) Apply(sh *Shape, base Value, change *format.Change, vars *expr.Vars) (Value, *failure.Failure) {
	s.out.Unavailable, s.editor.appliedMasks = s.out.Unavailable[:0], s.editor.appliedMasks[:0]
	done := s.startOutput(sh, change, vars)
	if !sh.selects {
		if f := s.appendBase(sh, base, change); f != nil {
			return Value{}, f
		}
	}
	if f := s.appendMembers(sh, sh.members[done:], change, vars); f != nil {
		return Value{}, f
	}
	s.out.JSON = append(s.out.JSON, '}')
	return s.out, s.checkMasksFoundColumns(sh, base.JSON, change.Row)
}

// startOutput opens the output's object, writes the Shape's sharedMembers, and returns how many members it has written.
// It keeps the text of those members that the row's previous output also started with.
func (s *Shaper) startOutput(sh *Shape, change *format.Change, vars *expr.Vars) int {
	shared := sh.members[:sh.sharedMembers]
	if len(change.Unavailable) > 0 {
		shared = nil
	}
	kept := min(len(s.sharedEnds), len(shared))
	for i := 0; i < kept && sh != s.lastShape; i++ {
		if shared[i].entry != s.lastShape.members[i].entry {
			kept = i
		}
	}
	s.out.JSON = append(s.out.JSON[:0], '{')
	out := s.out.JSON
	if s.lastShape, s.sharedEnds = sh, s.sharedEnds[:kept]; kept > 0 {
		out = out[:s.sharedEnds[kept-1]]
	}
	for _, m := range shared[kept:] {
		out = m.appendCopy(out, vars)
		s.sharedEnds = append(s.sharedEnds, len(out))
	}
	s.out.JSON = out
	return len(shared)
}

// appendCopy appends a member whose expression is a plain path, with no masks or drops. A member with an absent value is left out.
func (m *member) appendCopy(dst []byte, vars *expr.Vars) []byte {
	token, label := m.value.PathToken(vars), m.label
	if token == nil {
		return dst
	}
	if dst[len(dst)-1] == '{' {
		label = label[1:]
	}
	return append(append(dst, label...), token...)
}

// appendBase appends the members of base, with the Shape's masks and drops.
func (s *Shaper) appendBase(sh *Shape, base Value, change *format.Change) *failure.Failure {
	if kind := jsonscan.KindOf(base.JSON); kind != jsonscan.Object {
		return failure.Newf(failure.ExpressionFailed, "each: an element is %v, and add, drop and mask need an object; use select", kind)
	}
	s.out.JSON = s.editor.appendMembers(s.out.JSON, base.JSON, change.Index, sh.outputMasks, sh.drops, base.Unavailable)
	for i, name := range base.Unavailable {
		if !sh.drops.At(base.Unavailable[i : i+1]).editsWholeValue() {
			s.out.Unavailable = append(s.out.Unavailable, name)
		}
	}
	return s.editor.takeFailure()
}

func (s *Shaper) appendMembers(sh *Shape, members []*member, change *format.Change, vars *expr.Vars) *failure.Failure {
	// The fast path is for a member that only copies a column, as most members do.
	mayCopy := len(change.Unavailable) == 0 && len(sh.masks) == 0
	for _, m := range members {
		if mayCopy && m.value.Path != nil && m.drops == nil {
			s.out.JSON = m.appendCopy(s.out.JSON, vars)
		} else if f := s.appendMember(m, vars); f != nil {
			return f
		}
	}
	return nil
}

// appendMember evaluates a member and appends it with its masks and drops. A member with an absent value is left out.
func (s *Shaper) appendMember(m *member, vars *expr.Vars) *failure.Failure {
	token, err := m.value.JSON(vars, &s.computed)
	switch {
	case err != nil:
		return failure.OfExpression(m.setting, err)
	case token == nil:
		return nil
	case m.value.IsPlaceholder(vars):
		s.out.JSON, s.out.Unavailable = append(AppendMemberName(s.out.JSON, m.quotedName), token...), append(s.out.Unavailable, m.name)
		return nil
	case m.sourceMasks != nil:
		s.masked = s.editor.appendEdited(s.masked[:0], token, m.sourceMasks, nil)
		token = s.masked
	}
	s.out.JSON = s.editor.appendEdited(AppendMemberName(s.out.JSON, m.quotedName), token, m.masks, m.drops)
	return s.editor.takeFailure()
}

// checkMasksFoundColumns fails if a required mask found nothing to hide.
// The mask's name may be misspelt, and then the output would show the real column unmasked.
func (s *Shaper) checkMasksFoundColumns(sh *Shape, base, row []byte) *failure.Failure {
	for _, m := range sh.masks {
		if m.Optional || slices.Contains(s.editor.appliedMasks, m) || slices.Contains(s.out.Unavailable, m.name) {
			continue
		}
		// The row may have the column although the output does not, for example if only a key uses the column.
		if ValueAt(base, m.path) == nil && ValueAt(row, m.path) == nil {
			return m.missing
		}
	}
	return nil
}

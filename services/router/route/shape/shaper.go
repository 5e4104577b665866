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
	// sharedBytes is the length of the start of out.JSON that holds the Shape's sharedMembers.
	// The next item of the same row keeps those bytes. It is 0 if nothing can be kept.
	sharedBytes int
}

// StartRow must be called before the first Apply for each pair of a row and a route.
func (s *Shaper) StartRow() { s.sharedBytes = 0 }

// Apply builds the output for base, which is the change's row or one item of the route's each. The
// result is valid until the next call. vars may be nil if the Shape has no expressions.
func (s *Shaper) Apply(sh *Shape, base Value, change *format.Change, vars *expr.Vars) (Value, *failure.Failure) {
	s.out.Unavailable = s.out.Unavailable[:0]
	if s.sharedBytes > 0 {
		s.out.JSON = s.out.JSON[:s.sharedBytes]
	} else if f := s.startOutput(sh, base, change, vars); f != nil {
		return Value{}, f
	}
	if f := s.appendMembers(sh, sh.members[sh.sharedMembers:], change, vars); f != nil {
		return Value{}, f
	}
	s.out.JSON = append(s.out.JSON, '}')
	return s.out, s.checkMasksFoundColumns(sh, base.JSON, change.Row)
}

// startOutput opens the output's object, and writes the members of base or the shared members of a select.
func (s *Shaper) startOutput(sh *Shape, base Value, change *format.Change, vars *expr.Vars) *failure.Failure {
	s.out.JSON, s.editor.appliedMasks = append(s.out.JSON[:0], '{'), s.editor.appliedMasks[:0]
	if sh.selects {
		f := s.appendMembers(sh, sh.members[:sh.sharedMembers], change, vars)
		if f == nil && sh.sharedMembers > 0 && len(s.out.Unavailable) == 0 {
			s.sharedBytes = len(s.out.JSON)
		}
		return f
	}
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
			if token := m.value.PathToken(vars); token != nil {
				s.out.JSON = append(AppendMemberName(s.out.JSON, m.quotedName), token...)
			}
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

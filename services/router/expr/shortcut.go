package expr

import (
	"bytes"
	"strconv"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// A shortcut decides a simple condition straight from the bytes. Where it is
// not sure, as for an absent member, the interpreter decides.
type shortcut func(*Vars) (result, sure bool)

// shortcutFor returns nil unless e is made of has(), comparisons of a path with literals, !, && and ||.
func (e *Env) shortcutFor(node ast.Expr) shortcut {
	if f := e.fieldAt(testedPath(node)); f != nil {
		return func(v *Vars) (bool, bool) { return v.token(f) != nil, !v.lacks(f) }
	}
	switch call := node.AsCall(); call.FunctionName() {
	case operators.LogicalNot:
		return negated(e.shortcutFor(call.Args()[0]))
	case operators.LogicalAnd, operators.LogicalOr:
		return either(e.shortcutFor(call.Args()[0]), e.shortcutFor(call.Args()[1]), call.FunctionName() == operators.LogicalOr)
	case operators.NotEquals:
		return negated(e.oneOf(comparison(node)))
	}
	return e.oneOf(comparison(node))
}

func negated(inner shortcut) shortcut {
	if inner == nil {
		return nil
	}
	return func(v *Vars) (bool, bool) {
		result, sure := inner(v)
		return !result, sure
	}
}

// either is || if decisive is true, and && if it is false.
func either(first, second shortcut, decisive bool) shortcut {
	if first == nil || second == nil {
		return nil
	}
	return func(v *Vars) (bool, bool) {
		if result, sure := first(v); !sure || result == decisive {
			return result, sure
		}
		return second(v)
	}
}

type matcher func(token []byte) (same, sure bool)

func (e *Env) oneOf(path []string, literals []ref.Val) shortcut {
	f := e.fieldAt(path)
	if f == nil {
		return nil
	}
	matchers := make([]matcher, len(literals))
	for i, literal := range literals {
		if matchers[i] = matcherFor(literal); matchers[i] == nil {
			return nil
		}
	}
	return func(v *Vars) (bool, bool) {
		token := v.token(f)
		if token == nil || v.lacks(f) {
			return false, false
		}
		for _, matches := range matchers {
			if same, sure := matches(token); same || !sure {
				return same, sure
			}
		}
		return false, true
	}
}

func matcherFor(literal ref.Val) matcher {
	switch want := literal.(type) {
	case types.Null:
		return func(token []byte) (bool, bool) { return jsonscan.KindOf(token) == jsonscan.Null, true }
	case types.String:
		return func(token []byte) (bool, bool) {
			kind := jsonscan.KindOf(token)
			return jsonscan.Equal(token, string(want)), kind == jsonscan.String || kind == jsonscan.Null
		}
	case types.Int:
		digits := strconv.FormatInt(int64(want), 10)
		return func(token []byte) (bool, bool) {
			text := bytes.Trim(token, `"`)
			return string(text) == digits, jsonscan.KindOf(token) == jsonscan.Null || isPlainNatural(text)
		}
	}
	return nil
}

// isPlainNatural says whether text is the only way to write its number without a sign, point or exponent.
func isPlainNatural(text []byte) bool {
	for _, c := range text {
		if c < '0' || c > '9' {
			return false
		}
	}
	return len(text) == 1 || len(text) > 1 && len(text) < maxDigits && text[0] != '0'
}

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
type fastPath func(*Vars) (result, decided bool)

// fastPathFor returns nil unless e is made of has(), comparisons of a path with literals, !, && and ||.
func (e *Env) fastPathFor(node ast.Expr) fastPath {
	if f := e.fieldAt(pathInHas(node)); f != nil {
		return func(v *Vars) (bool, bool) { return v.token(f) != nil, !v.isUnavailable(f) }
	}
	switch call := node.AsCall(); call.FunctionName() {
	case operators.LogicalNot:
		return negated(e.fastPathFor(call.Args()[0]))
	case operators.LogicalAnd, operators.LogicalOr:
		return andOr(e.fastPathFor(call.Args()[0]), e.fastPathFor(call.Args()[1]), call.FunctionName() == operators.LogicalOr)
	case operators.NotEquals:
		return negated(e.equalsAnyOf(splitComparison(node)))
	}
	return e.equalsAnyOf(splitComparison(node))
}

func negated(inner fastPath) fastPath {
	if inner == nil {
		return nil
	}
	return func(v *Vars) (bool, bool) {
		result, decided := inner(v)
		return !result, decided
	}
}

// andOr is || if decisive is true, and && if it is false.
func andOr(first, second fastPath, isOr bool) fastPath {
	if first == nil || second == nil {
		return nil
	}
	return func(v *Vars) (bool, bool) {
		if result, decided := first(v); !decided || result == isOr {
			return result, decided
		}
		return second(v)
	}
}

type matcher func(token []byte) (same, decided bool)

func (e *Env) equalsAnyOf(path []string, literals []ref.Val) fastPath {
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
		if token == nil || v.isUnavailable(f) {
			return false, false
		}
		for _, matches := range matchers {
			if same, decided := matches(token); same || !decided {
				return same, decided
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

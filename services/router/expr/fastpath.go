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

// fastPath evaluates a simple condition directly on the JSON bytes. If decided is false, as when a
// compared member is absent, the result means nothing and the caller must use the interpreter.
type fastPath func(*Vars) (result, decided bool)

// fastPathFor returns the fast path for a condition, or nil if there is none. The condition may use
// only has(), comparisons of a plain path with literals, !, && and ||.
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

// andOr combines two fast paths with || if isOr is true, and with && otherwise.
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

// matcher compares a token with one literal. decided is false if only the interpreter can compare
// them.
type matcher func(token []byte) (same, decided bool)

// equalsAnyOf returns a fast path that tests whether the value at path equals any of the literals.
// It returns nil if the path or a literal is not supported.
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

// matcherFor returns the matcher for a null, string or integer literal, and nil for any other
// literal.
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

// isPlainNatural reports whether text is a number of only digits, with no leading zero. Such a
// number equals an integer only if their texts are equal.
func isPlainNatural(text []byte) bool {
	for _, c := range text {
		if c < '0' || c > '9' {
			return false
		}
	}
	return len(text) == 1 || len(text) > 1 && len(text) < maxDigits && text[0] != '0'
}

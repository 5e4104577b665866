package expr

import (
	"cmp"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/cockroachdb/apd/v3"
)

// A user cannot write a name that starts with @ in an expression. Only rewrite inserts such names.
const (
	internalPrefix  = "@row:"
	textualVariable = "@textual"
	pathSeparator   = "\x00"
	decimalFunction = "decimal"
	truthFunction   = internalPrefix + "truth"
)

// replacement is this package's version of one of CEL's operators or functions. rewrite changes
// each call of the original into a call of the replacement.
type replacement struct {
	result *cel.Type
	// arity is the number of arguments. An operator with arity 3 has two operands and a flag that
	// rewrite adds. The flag is true if both operands may be columns of a source that sends all
	// values as strings (see Vars.Textual). The strings may then really be numbers.
	arity int
	call  func(args ...ref.Val) ref.Val
}

var replacements = map[string]replacement{
	operators.Equals:        {cel.BoolType, 2, func(v ...ref.Val) ref.Val { return equal(v[0], v[1]) }},
	operators.NotEquals:     {cel.BoolType, 2, func(v ...ref.Val) ref.Val { return not(equal(v[0], v[1])) }},
	operators.In:            {cel.BoolType, 2, func(v ...ref.Val) ref.Val { return isIn(v[0], v[1]) }},
	operators.Has:           {cel.BoolType, 2, func(v ...ref.Val) ref.Val { return hasPath(v[0], string(v[1].(types.String))) }},
	operators.Less:          ordering(func(order int) bool { return order < 0 }),
	operators.LessEquals:    ordering(func(order int) bool { return order <= 0 }),
	operators.Greater:       ordering(func(order int) bool { return order > 0 }),
	operators.GreaterEquals: ordering(func(order int) bool { return order >= 0 }),
	operators.Add:           {cel.DynType, 3, func(v ...ref.Val) ref.Val { return add(v[0], v[1], v[2] == types.True) }},
	operators.Subtract:      {cel.DynType, 2, func(v ...ref.Val) ref.Val { return subtract(v[0], v[1]) }},
	operators.Multiply:      {cel.DynType, 2, func(v ...ref.Val) ref.Val { return arithmetic(operators.Multiply, v[0], v[1]) }},
	operators.Divide:        {cel.DynType, 2, func(v ...ref.Val) ref.Val { return arithmetic(operators.Divide, v[0], v[1]) }},
	operators.Modulo:        {cel.DynType, 2, func(v ...ref.Val) ref.Val { return arithmetic(operators.Modulo, v[0], v[1]) }},
	operators.Negate:        {cel.DynType, 1, func(v ...ref.Val) ref.Val { return subtract(types.IntZero, v[0]) }},

	overloads.TypeConvertInt:    conversion(types.IntType),
	overloads.TypeConvertDouble: conversion(types.DoubleType),
	overloads.TypeConvertString: conversion(types.StringType),
}

// operatorFunctions declares decimal(), the truth function and all replacements to CEL.
func operatorFunctions() []cel.EnvOption {
	dyn := []*cel.Type{cel.DynType, cel.DynType, cel.DynType, cel.DynType}
	all := []cel.EnvOption{
		cel.Function(decimalFunction, cel.Overload(decimalFunction, dyn[:1], cel.DynType, cel.UnaryBinding(toDecimal))),
		cel.Function(truthFunction, cel.Overload(truthFunction, dyn[:1], cel.BoolType, cel.UnaryBinding(toTruth))),
	}
	for _, group := range []map[string]replacement{replacements, textReplacements} {
		for name, r := range group {
			binding := cel.FunctionBinding(r.call)
			all = append(all, cel.Function(internalPrefix+name, cel.Overload(internalPrefix+name, dyn[:r.arity], r.result, binding)))
		}
	}
	return all
}

// costEstimator computes the cost of a replacement from the size of its arguments, as CEL does for
// its own operators.
type costEstimator struct{}

func (costEstimator) CallCost(function, _ string, args []ref.Val, _ ref.Val) *uint64 {
	if !strings.HasPrefix(function, internalPrefix) {
		return nil
	}
	cost := uint64(1)
	for _, arg := range args {
		switch v := arg.(type) {
		case types.String:
			cost += uint64(len(v) / 10)
		case types.Bytes:
			cost += uint64(len(v) / 10)
		case traits.Lister:
			cost += uint64(v.Size().(types.Int))
		}
	}
	return &cost
}

// toDecimal implements decimal(). Null stays null.
func toDecimal(v ref.Val) ref.Val {
	if d, ok := asDecimal(v); ok {
		return intOrDecimal(new(apd.Decimal).Set(d.value))
	}
	if v == types.NullValue {
		return v
	}
	return errorValue("decimal() needs a number, or text that spells one")
}

// conversion returns the replacement for int(), double() or string(). Unlike CEL's own functions,
// these accept a decimal, and int() accepts a string such as "59.90".
func conversion(to *types.Type) replacement {
	return replacement{to, 1, func(v ...ref.Val) ref.Val {
		if to == types.IntType && v[0].Type() == types.StringType {
			if d, ok := asDecimal(v[0]); ok {
				return d.ConvertToType(to)
			}
		}
		return v[0].ConvertToType(to)
	}}
}

func not(v ref.Val) ref.Val {
	if truth, ok := v.(types.Bool); ok {
		return !truth
	}
	return v
}

// asBool converts a boolean. It also accepts the forms in which MySQL's booleans arrive: 0, 1, "0",
// "1", "false" and "true".
func asBool(v ref.Val) (truth, ok bool) {
	switch v := v.(type) {
	case types.Bool:
		return bool(v), true
	case types.Int:
		return v == 1, v == 0 || v == 1
	case types.String:
		truth = v == "1" || v == "true"
		return truth, truth || v == "0" || v == "false"
	}
	return false, false
}

// toTruth converts a column to a boolean, for use as an operand of !, &&, || or ?:. Null counts as
// false.
func toTruth(v ref.Val) ref.Val {
	if truth, ok := asBool(v); ok || v == types.NullValue {
		return types.Bool(truth)
	}
	return errorValue("a value of type %s is used as true or false", v.Type().TypeName())
}

// compareNumbers compares two values that are numbers, or strings that hold numbers. ok is false if
// either value is anything else.
func compareNumbers(a, b ref.Val) (order int, ok bool) {
	if x, ok := a.(types.Int); ok {
		if y, ok := b.(types.Int); ok {
			return cmp.Compare(x, y), true
		}
	}
	x, xOK := asDecimal(a)
	y, yOK := asDecimal(b)
	if !xOK || !yOK {
		return 0, false
	}
	return x.value.Cmp(y.value), true
}

// equal implements ==. If one operand is a boolean, the other is converted with asBool. Otherwise,
// if one operand is a number, both are compared as numbers. Values of different types are unequal.
func equal(a, b ref.Val) ref.Val {
	switch {
	case types.IsError(a):
		return a
	case types.IsError(b):
		return b
	case isNumber(a) && b.Type() != types.BoolType || isNumber(b) && a.Type() != types.BoolType:
		order, ok := compareNumbers(a, b)
		return types.Bool(ok && order == 0)
	case a.Type() == types.BoolType || b.Type() == types.BoolType:
		x, xOK := asBool(a)
		y, yOK := asBool(b)
		return types.Bool(xOK && yOK && x == y)
	case a.Type() != b.Type() && a.Type().TypeName() != b.Type().TypeName():
		return types.False
	}
	switch x := a.(type) {
	case traits.Mapper:
		return equalMaps(x, b.(traits.Mapper))
	case traits.Lister:
		return equalLists(x, b.(traits.Lister))
	}
	return types.Equal(a, b)
}

func equalMaps(a, b traits.Mapper) ref.Val {
	same := a.Size().Equal(b.Size())
	for it := a.Iterator(); same == types.True && it.HasNext() == types.True; {
		key := it.Next()
		if same = b.Contains(key); same == types.True {
			same = equal(a.Get(key), b.Get(key))
		}
	}
	return same
}

func equalLists(a, b traits.Lister) ref.Val {
	same := a.Size().Equal(b.Size())
	for i := types.IntZero; same == types.True && i < a.Size().(types.Int); i++ {
		same = equal(a.Get(i), b.Get(i))
	}
	return same
}

// isIn implements the operator in. Nothing is in null.
func isIn(element, collection ref.Val) ref.Val {
	switch c := collection.(type) {
	case types.Null:
		return types.False
	case traits.Mapper:
		return c.Contains(element)
	case traits.Lister:
		for it := c.Iterator(); it.HasNext() == types.True; {
			if same := equal(element, it.Next()); same != types.False {
				return same
			}
		}
		return types.False
	}
	return errorValue("in needs a list or an object, not %s", collection.Type().TypeName())
}

// hasPath implements has(). It returns false if any member on the path is absent. CEL's own has()
// fails if a member before the last is absent. The names in path are joined by pathSeparator.
func hasPath(value ref.Val, path string) ref.Val {
	for name := range strings.SplitSeq(path, pathSeparator) {
		if types.IsError(value) {
			return value
		}
		m, found := value.(traits.Mapper)
		if found {
			value, found = m.Find(types.String(name))
		}
		if !found {
			return types.False
		}
	}
	return types.True
}

// ordering returns the replacement for <, <=, > or >=. A comparison with null is false.
func ordering(holds func(order int) bool) replacement {
	return replacement{cel.BoolType, 3, func(v ...ref.Val) ref.Val {
		a, b := v[0], v[1]
		if a == types.NullValue || b == types.NullValue {
			return types.False
		}
		if isNumber(a) || isNumber(b) || v[2] == types.True {
			if order, ok := compareNumbers(a, b); ok {
				return types.Bool(holds(order))
			}
		}
		if comparer, ok := a.(traits.Comparer); ok {
			if order, ok := comparer.Compare(b).(types.Int); ok {
				return types.Bool(holds(int(order)))
			}
		}
		return errorValue("cannot order %s and %s", a.Type().TypeName(), b.Type().TypeName())
	}}
}

// add implements +, which adds numbers and concatenates strings or lists. If textualColumns is true
// and both strings hold numbers, the user could mean either operation, so add fails.
func add(a, b ref.Val, textualColumns bool) ref.Val {
	adder, ok := a.(traits.Adder)
	if !ok || isNumber(a) || isNumber(b) || b == types.NullValue {
		return arithmetic(operators.Add, a, b)
	}
	if textualColumns {
		if _, numbers := compareNumbers(a, b); numbers {
			return errorValue("the source sends numbers as text, so + could add or join two columns; put decimal() or string() around one")
		}
	}
	sum := adder.Add(b)
	if text, ok := sum.(types.String); ok && len(text) > MaxValueBytes {
		return types.WrapErr(errTooLarge)
	}
	return sum
}

func subtract(a, b ref.Val) ref.Val {
	if subtractor, ok := a.(traits.Subtractor); ok && !isNumber(a) && b != types.NullValue {
		return subtractor.Subtract(b) // Times and durations.
	}
	return arithmetic(operators.Subtract, a, b)
}

// arithmetic applies an operator to two numbers, or to strings that hold numbers. The result is
// null if an operand is null.
func arithmetic(operator string, a, b ref.Val) ref.Val {
	if a == types.NullValue || b == types.NullValue {
		return types.NullValue
	}
	x, xOK := asDecimal(a)
	y, yOK := asDecimal(b)
	if !xOK || !yOK {
		return errorValue("%s needs two numbers, not %s and %s", strings.Trim(operator, "_"), a.Type().TypeName(), b.Type().TypeName())
	}
	return calculate(operator, x, y)
}

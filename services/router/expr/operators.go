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

// Names that start with ownPrefix can't be typed in an expression. Only rewrite uses them.
const (
	internalPrefix  = "@row:"
	textualVariable = "@textual"
	pathSeparator   = "\x00"
	decimalFunction = "decimal"
	truthFunction   = internalPrefix + "truth"
)

// replacement stands in for one of CEL's operators or functions.
type replacement struct {
	result *cel.Type
	// arity counts the operands. With 3, the last says whether the first two
	// are columns of a textual source, and so may be numbers in disguise.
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

// costEstimator charges the replacements by the size of their operands, as CEL does its own operators.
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

func toDecimal(v ref.Val) ref.Val {
	if d, ok := asDecimal(v); ok {
		return intOrDecimal(new(apd.Decimal).Set(d.value))
	}
	if v == types.NullValue {
		return v
	}
	return errorValue("decimal() needs a number, or text that spells one")
}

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

// asBool also reads the forms in which MySQL's booleans arrive.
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

// toTruth reads a column as an operand of !, &&, || or ?:. Null counts as false.
func toTruth(v ref.Val) ref.Val {
	if truth, ok := asBool(v); ok || v == types.NullValue {
		return types.Bool(truth)
	}
	return errorValue("a value of type %s is used as true or false", v.Type().TypeName())
}

// compareNumbers compares two numbers, or texts that spell them.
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

// hasPath follows a whole path, where CEL's own fails if a step before the last is absent.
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

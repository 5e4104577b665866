package expr

import (
	"reflect"
	"regexp"
	"strconv"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/cockroachdb/apd/v3"
)

const (
	// maxDigits limits a number's length and exponent, and with them the time that a calculation
	// can take.
	maxDigits = 1000
	// quotientDigits is the precision of a division, as in decimal128.
	quotientDigits = 34
)

var (
	// exactContext fails instead of rounding. divisionContext rounds, because a quotient may never
	// end.
	exactContext    = &apd.Context{Precision: maxDigits, MaxExponent: maxDigits, MinExponent: -maxDigits, Traps: apd.DefaultTraps | apd.Inexact}
	divisionContext = &apd.Context{Precision: quotientDigits, MaxExponent: maxDigits, MinExponent: -maxDigits, Traps: apd.DefaultTraps, Rounding: apd.RoundHalfEven}

	decimalType   = types.NewOpaqueType("decimal")
	numberPattern = regexp.MustCompile(`^-?\d*\.?\d+([eE][-+]?\d+)?`)
)

// decimal is an exact number as a CEL value. It is used for the numbers that are not an int64.
type decimal struct {
	value *apd.Decimal
	// text is the number's original text in the JSON. It is empty for a computed number.
	text string
}

// parseNumber reads a JSON number.
func parseNumber(text string) ref.Val {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return types.Int(n)
	}
	d, ok := parseDecimal(text)
	if !ok {
		return errorValue("a number has more than %d digits", maxDigits)
	}
	d.text = text
	return d
}

func parseDecimal(text string) (decimal, bool) {
	if text == "" || len(text) > maxDigits || numberPattern.FindString(text) != text {
		return decimal{}, false
	}
	value, _, err := exactContext.NewFromString(text)
	return decimal{value: value}, err == nil
}

func isNumber(v ref.Val) bool {
	switch v.(type) {
	case types.Int, types.Uint, types.Double, decimal:
		return true
	}
	return false
}

// asDecimal converts a number, or a string that holds a number, to a decimal.
func asDecimal(v ref.Val) (decimal, bool) {
	switch n := v.(type) {
	case decimal:
		return n, true
	case types.Int:
		return decimal{value: apd.New(int64(n), 0)}, true
	case types.Uint:
		return parseDecimal(strconv.FormatUint(uint64(n), 10))
	case types.Double:
		return parseDecimal(strconv.FormatFloat(float64(n), 'g', -1, 64))
	case types.String:
		return parseDecimal(string(n))
	}
	return decimal{}, false
}

// intOrDecimal returns value as an Int if it has no digits after the point and fits an int64,
// because CEL's own functions accept only Ints. Otherwise it returns a decimal, with -0 changed to
// 0.
func intOrDecimal(value *apd.Decimal) ref.Val {
	if value.Exponent >= 0 {
		if n, err := value.Int64(); err == nil {
			return types.Int(n)
		}
	}
	value.Negative = value.Negative && !value.IsZero()
	return decimal{value: value}
}

// calculate applies one of CEL's arithmetic operators. Only a division can round.
func calculate(operator string, a, b decimal) ref.Val {
	result := new(apd.Decimal)
	var err error
	switch {
	case operator == operators.Add:
		_, err = exactContext.Add(result, a.value, b.value)
	case operator == operators.Subtract:
		_, err = exactContext.Sub(result, a.value, b.value)
	case operator == operators.Multiply:
		_, err = exactContext.Mul(result, a.value, b.value)
	case b.value.IsZero():
		return errorValue("divides by zero")
	case operator == operators.Modulo:
		_, err = exactContext.Rem(result, a.value, b.value)
	default:
		_, err = divisionContext.Quo(result, a.value, b.value)
		result.Reduce(result)
	}
	if err != nil {
		return errorValue("a result has more than %d digits", maxDigits)
	}
	return intOrDecimal(result)
}

func (d decimal) String() string {
	if d.text != "" {
		return d.text
	}
	return d.value.Text('f')
}

func (d decimal) Equal(other ref.Val) ref.Val { return equal(d, other) }

func (d decimal) Type() ref.Type { return decimalType }

func (d decimal) Value() any { return d }

func (d decimal) ConvertToNative(reflect.Type) (any, error) {
	return nil, errorf("a decimal cannot be converted")
}

func (d decimal) ConvertToType(t ref.Type) ref.Val {
	switch t {
	case types.TypeType:
		return decimalType
	case types.StringType:
		return types.String(d.String())
	case types.DoubleType:
		if f, err := d.value.Float64(); err == nil {
			return types.Double(f)
		}
	case types.IntType:
		var whole apd.Decimal
		d.value.Modf(&whole, nil)
		if n, err := whole.Int64(); err == nil {
			return types.Int(n)
		}
	}
	return errorValue("a number does not fit the type %s", t.TypeName())
}

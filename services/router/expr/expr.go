// Package expr evaluates CEL expressions over JSON, without decoding the whole JSON value.
//
// It differs from standard CEL where standard CEL would silently give wrong results for database
// rows: numbers are exact decimals, a string such as "1.5" compares as a number with other numbers,
// and null behaves much as in SQL.
//
// A "plain path" is an expression that only selects members, such as row.common.uid. Plain paths
// (vars.go) and simple conditions (fastpath.go) are evaluated without CEL's interpreter, and
// allocate nothing. Any other expression is rewritten (syntax.go) to use this package's operators
// (operators.go), and is then interpreted. Read [Env.Compile] first.
//
// Only one goroutine may compile. After that, goroutines may share an Env and its expressions, but
// each goroutine needs its own Vars.
package expr

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// The limits of one expression.
const (
	// MaxLength is the longest source text, in characters.
	MaxLength = 10_000
	// MaxCost limits an expression that has a loop. It is in CEL's cost units: about one unit for
	// each operation, and one for each ten bytes of text that the operation handles.
	MaxCost = 100_000
	// MaxValueBytes limits the size of a result, and of each intermediate string.
	MaxValueBytes = 16 << 20
)

// baseEnv returns the CEL environment that all expressions share. Compile adds the variables to it.
var baseEnv = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(append(append(operatorFunctions(), timeFunctions()...),
		cel.Variable(textualVariable, cel.BoolType),
		cel.ParserExpressionSizeLimit(MaxLength),
		cel.OptionalTypes(),
		ext.Strings())...)
})

// Env compiles a group of expressions over the same variables. It collects the plain paths of all
// these expressions, so that one scan of an object finds the members for all of them.
type Env struct {
	variables  map[string]*Variable
	fieldCount int
}

// Variable is a name that expressions can use. Its value is JSON.
type Variable struct {
	field
	celType *cel.Type
}

// Declare adds a variable. kind is String for a string, Number for an integer, or Absent for a
// value of any type.
func (e *Env) Declare(name string, kind jsonscan.Kind) *Variable {
	v := &Variable{field{name: name, slot: e.fieldCount}, cel.DynType}
	v.root = &v.field
	switch kind {
	case jsonscan.String:
		v.celType = cel.StringType
	case jsonscan.Number:
		v.celType = cel.IntType
	}
	if e.variables == nil {
		e.variables = map[string]*Variable{}
	}
	e.variables[name] = v
	e.fieldCount++
	return v
}

// Expr is a compiled expression.
type Expr struct {
	// Path is set if the expression is a plain path, such as row.common.uid. Its first element is
	// the variable's name.
	Path []string
	// PathsRead lists the paths whose values the expression reads. A path that is only tested with
	// has() is not listed.
	PathsRead [][]string
	// ComparedTexts maps a variable's name to the string literals that the expression compares the
	// variable with, using ==, != or in.
	ComparedTexts map[string][]string

	source     string
	resultType *cel.Type
	program    cel.Program
	// Each of these is set if the expression has a form that can skip the interpreter: field for a
	// plain path, constant for a literal, and fastPath for a simple condition.
	field    *field
	constant []byte
	fastPath fastPath
}

// Compile compiles an expression that may use the named variables.
func (e *Env) Compile(source string, variables ...string) (*Expr, error) {
	env, err := baseEnv()
	if err != nil {
		return nil, err
	}
	var declarations []cel.EnvOption
	for _, name := range variables {
		declarations = append(declarations, cel.Variable(name, e.variables[name].celType))
	}
	if env, err = env.Extend(declarations...); err != nil {
		return nil, err
	}
	tree, issues := env.Parse(source)
	if issues.Err() != nil {
		return nil, compileError(issues, variables)
	}
	root := tree.NativeRep().Expr()
	if err := checkTimeLiterals(root); err != nil {
		return nil, err
	}
	x := &Expr{source: source, Path: pathOf(root), PathsRead: pathsRead(root), ComparedTexts: comparedTexts(root)}
	x.field, x.constant, x.fastPath = e.fieldAt(x.Path), constantOf(root), e.fastPathFor(root)
	hasLoop := rewrite(tree.NativeRep(), source)
	if tree, issues = env.Check(tree); issues.Err() != nil {
		return nil, compileError(issues, variables)
	}
	options := []cel.ProgramOption{cel.EvalOptions(cel.OptOptimize)}
	if hasLoop { // Without a loop, each operation runs once, and tracking its cost would take longer than running it.
		options = append(options, cel.CostTracking(costEstimator{}), cel.CostLimit(MaxCost))
	}
	x.resultType = tree.OutputType()
	x.program, err = env.Program(tree, options...)
	return x, err
}

// compileError turns the first of CEL's issues into an error. For an unknown name, it adds the list
// of variables as a hint.
func compileError(issues *cel.Issues, variables []string) error {
	first := issues.Errors()[0]
	message := first.Message
	if strings.HasPrefix(message, "undeclared reference") {
		// CEL's own suggestion is left out, because the list says more.
		message, _, _ = strings.Cut(message, " (")
		message += "; the variables are " + strings.Join(variables, ", ") + ", and text needs quotes"
	}
	return fmt.Errorf("%s (at character %d of the expression)", message, first.Location.Column()+1)
}

// MayReturn reports whether the result can have the given kind, judging by its type at compile time. kind
// must be Bool or Array.
func (x *Expr) MayReturn(kind jsonscan.Kind) bool {
	want := map[jsonscan.Kind]types.Kind{jsonscan.Bool: types.BoolKind, jsonscan.Array: types.ListKind}[kind]
	return x.resultType.Kind() == types.DynKind || x.resultType.Kind() == want
}

// IsCondition reports whether the result is known at compile time to be a boolean.
func (x *Expr) IsCondition() bool { return x.resultType.Kind() == types.BoolKind }

// Test evaluates a condition. Null counts as false.
func (x *Expr) Test(v *Vars) (bool, error) {
	if x.fastPath != nil {
		if result, decided := x.fastPath(v); decided {
			return result, nil
		}
	}
	result, err := x.interpret(v)
	if err != nil || result == types.NullValue {
		return false, err
	}
	if truth, ok := asBool(result); ok {
		return truth, nil
	}
	return false, errorf("the result is of type %s, expected true or false", result.Type().TypeName())
}

// JSON evaluates the expression, and returns the result as a JSON token, or nil if the result is
// absent. A plain path returns the original bytes of the value, even if the value is a column's
// placeholder (see [Expr.Placeholder]). Any other result may be built in *scratch, which JSON
// overwrites.
func (x *Expr) JSON(v *Vars, scratch *[]byte) ([]byte, error) {
	switch {
	case x.field != nil:
		if len(x.Path) > 2 && v.isUnavailable(x.field) {
			return nil, unavailableError(x.Path[1])
		}
		if columns := v.slots[x.field.slot].unavailable; len(columns) > 0 { // The path is a whole row that has placeholders.
			return nil, unavailableError(columns[0])
		}
		return v.token(x.field), nil
	case x.constant != nil:
		return x.constant, nil
	}
	result, err := x.interpret(v)
	if err != nil {
		return nil, err
	}
	if optional, ok := result.(*types.Optional); ok && !optional.HasValue() {
		return nil, nil
	}
	if *scratch, err = appendJSON((*scratch)[:0], result); len(*scratch) > MaxValueBytes {
		return nil, errTooLarge
	}
	return *scratch, err
}

// PathToken is a faster form of [Expr.JSON]. The expression must be a plain path, and the row must have
// no unavailable columns.
func (x *Expr) PathToken(v *Vars) []byte { return v.token(x.field) }

// IsPlaceholder reports whether x is a plain path to, or into, an unavailable column. Such a column
// holds a placeholder, because the source left out its unchanged value.
func (x *Expr) IsPlaceholder(v *Vars) bool { return x.field != nil && v.isUnavailable(x.field) }

// interpret evaluates the expression with CEL's interpreter.
func (x *Expr) interpret(v *Vars) (ref.Val, error) {
	result, _, err := x.program.Eval((*activation)(v))
	if err != nil {
		return nil, x.redactError(err)
	}
	return result, nil
}

// Error says why an expression failed on a record. It holds none of the record's values.
type Error struct {
	message string
	// Unavailable says that the expression needed a column that the source left out.
	Unavailable bool
}

func (e *Error) Error() string { return e.message }

func errorf(format string, args ...any) *Error { return &Error{message: fmt.Sprintf(format, args...)} }

func unavailableError(column string) *Error {
	return &Error{fmt.Sprintf("needs column %q, which the source left out as unchanged; give the table REPLICA IDENTITY FULL", column), true}
}

// redactError replaces an error of the interpreter with an Error that holds no row data. Many of
// the interpreter's errors quote the values that caused them.
func (x *Expr) redactError(err error) *Error {
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	}
	text := err.Error()
	name, missing := strings.CutPrefix(text, "no such key: ")
	switch {
	case missing && x.mentionsMember(name):
		return errorf("%q is absent; test for it with has()", name)
	case missing:
		return errorf("a member is absent")
	case strings.Contains(text, "cost limit"):
		return errorf("costs more than the limit of %d", MaxCost)
	case strings.HasPrefix(text, "no such overload"):
		return errorf("a function or operator was given null or a value of the wrong type")
	case strings.HasPrefix(text, "index out of"):
		return errorf("an index is out of range")
	}
	return errorf("a function was given a value that it cannot convert or use")
}

// mentionsMember reports whether a member's name appears in the expression's source. Such a name is
// safe to quote in an error. Any other name may have come from row data.
func (x *Expr) mentionsMember(member string) bool {
	return strings.Contains(x.source, "."+member) || strings.Contains(x.source, `"`+member+`"`) || strings.Contains(x.source, "'"+member+"'")
}

// Package expr evaluates CEL expressions over JSON that is never decoded as a whole.
//
// It differs from plain CEL where that would be silently wrong for rows:
// numbers are exact decimals, text that spells a number compares as that
// number, and null behaves much as in SQL. Plain paths and simple conditions
// never enter the interpreter, and allocate nothing.
//
// One goroutine compiles. After that an Env and its expressions may be shared,
// and each goroutine evaluates with Vars of its own.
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
	// MaxLength is in characters.
	MaxLength = 10_000
	// MaxCost is in CEL's units: about one for each operation, and for each ten bytes of text that it handles.
	MaxCost = 100_000
	// MaxValueBytes bounds a result, and any text on the way to it.
	MaxValueBytes = 16 << 20
)

var baseEnv = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(append(append(operatorFunctions(), timeFunctions()...),
		cel.Variable(textualVariable, cel.BoolType),
		cel.ParserExpressionSizeLimit(MaxLength),
		cel.OptionalTypes(),
		ext.Strings())...)
})

// Env compiles expressions that share their reading of the variables: an object
// is scanned once, however many plain paths lead into it.
type Env struct {
	variables  map[string]*Variable
	fieldCount int
}

// Variable is a name that expressions can use. Its value is JSON.
type Variable struct {
	field
	celType *cel.Type
}

// Declare adds a variable. Its kind is String, Number for an integer, or Absent for any.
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
	// Path is set for a plain path, such as row.common.uid. It starts with the variable.
	Path []string
	// Reads lists the paths whose values the result may be made from.
	Reads [][]string
	// Compares lists the texts that a variable is tested against with ==, != or in.
	Compares map[string][]string

	source     string
	resultType *cel.Type
	program    cel.Program
	field      *field
	constant   []byte
	fastPath   fastPath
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
	x := &Expr{source: source, Path: pathOf(root), Reads: pathsRead(root), Compares: comparedTexts(root)}
	x.field, x.constant, x.fastPath = e.fieldAt(x.Path), constantOf(root), e.fastPathFor(root)
	hasLoop := rewrite(tree.NativeRep(), source)
	if tree, issues = env.Check(tree); issues.Err() != nil {
		return nil, compileError(issues, variables)
	}
	options := []cel.ProgramOption{cel.EvalOptions(cel.OptOptimize)}
	if hasLoop { // Without a loop each operation runs once, and counting would take longer than the work.
		options = append(options, cel.CostTracking(costEstimator{}), cel.CostLimit(MaxCost))
	}
	x.resultType = tree.OutputType()
	x.program, err = env.Program(tree, options...)
	return x, err
}

func compileError(issues *cel.Issues, variables []string) error {
	first := issues.Errors()[0]
	message := strings.Replace(first.Message, " (in container '')", "; the variables are "+strings.Join(variables, ", ")+", and text needs quotes", 1)
	return fmt.Errorf("%s (at character %d of the expression)", message, first.Location.Column()+1)
}

// May says whether the result can be of a kind, Bool or Array, as far as is known before it runs.
func (x *Expr) May(kind jsonscan.Kind) bool {
	want := map[jsonscan.Kind]types.Kind{jsonscan.Bool: types.BoolKind, jsonscan.Array: types.ListKind}[kind]
	return x.resultType.Kind() == types.DynKind || x.resultType.Kind() == want
}

// IsCondition says whether the result is known to be true or false.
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

// JSON returns the result as a token, or nil if it is absent. A plain path
// gives the bytes as they were sent, even a placeholder. Any other result may
// be built in *scratch, which it overwrites.
func (x *Expr) JSON(v *Vars, scratch *[]byte) ([]byte, error) {
	switch {
	case x.field != nil:
		if len(x.Path) > 2 && v.isUnavailable(x.field) {
			return nil, unavailableError(x.Path[1])
		}
		if columns := v.slots[x.field.slot].unavailable; len(columns) > 0 { // The whole row.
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

// Token is JSON for a plain path, where the source left out no column.
func (x *Expr) Token(v *Vars) []byte { return v.token(x.field) }

// Placeholder says whether x is a plain path to a column that the source left out.
func (x *Expr) Placeholder(v *Vars) bool { return x.field != nil && v.isUnavailable(x.field) }

func (x *Expr) interpret(v *Vars) (ref.Val, error) {
	result, _, err := x.program.Eval((*activation)(v))
	if err != nil {
		return nil, x.redactError(err)
	}
	return result, nil
}

// Error is why an expression failed on a record. It holds none of the record's values.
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

// redactError rewords the interpreter's errors, many of which quote what they were given.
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

// mentionsMember says whether the expression itself spells out a member's name.
func (x *Expr) mentionsMember(member string) bool {
	return strings.Contains(x.source, "."+member) || strings.Contains(x.source, `"`+member+`"`) || strings.Contains(x.source, "'"+member+"'")
}

package expr

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// pathOf returns the names in a plain path, such as row.page["page-id"], or nil for anything else.
func pathOf(e ast.Expr) []string {
	switch e.Kind() {
	case ast.IdentKind:
		return []string{e.AsIdent()}
	case ast.SelectKind:
		if !e.AsSelect().IsTestOnly() {
			return pathTo(e.AsSelect().Operand(), e.AsSelect().FieldName())
		}
	case ast.CallKind:
		if call := e.AsCall(); call.FunctionName() == operators.Index {
			if name, ok := call.Args()[1].AsLiteral().(types.String); ok {
				return pathTo(call.Args()[0], string(name))
			}
		}
	}
	return nil
}

// pathTo returns the path of a member of object, or nil if object is not a plain path.
func pathTo(object ast.Expr, member string) []string {
	if path := pathOf(object); path != nil {
		return append(path, member)
	}
	return nil
}

// pathInHas returns the path if e is has(path), and nil otherwise.
func pathInHas(e ast.Expr) []string {
	if e.Kind() != ast.SelectKind || !e.AsSelect().IsTestOnly() {
		return nil
	}
	return pathTo(e.AsSelect().Operand(), e.AsSelect().FieldName())
}

// pathsRead computes Expr.PathsRead. For row.a.b it lists only the whole path, not row or row.a.
func pathsRead(root ast.Expr) (paths [][]string) {
	covered := map[int64]bool{}
	ast.PreOrderVisit(root, ast.NewExprVisitor(func(e ast.Expr) {
		path := pathOf(e)
		if covered[e.ID()] || path == nil && pathInHas(e) == nil {
			return
		}
		ast.PreOrderVisit(e, ast.NewExprVisitor(func(inner ast.Expr) { covered[inner.ID()] = true }))
		if path != nil {
			paths = append(paths, path)
		}
	}))
	return paths
}

// splitComparison returns the parts of `path == literal`, `path != literal` or `path in
// [literals]`. For any other expression, path is nil.
func splitComparison(e ast.Expr) (path []string, literals []ref.Val) {
	call := e.AsCall()
	var operands []ast.Expr
	switch name, args := call.FunctionName(), call.Args(); {
	case name == operators.Equals || name == operators.NotEquals:
		operands = args[1:]
	case name == operators.In && args[1].Kind() == ast.ListKind:
		operands = args[1].AsList().Elements()
	default:
		return nil, nil
	}
	for _, operand := range operands {
		if operand.Kind() != ast.LiteralKind {
			return nil, nil
		}
		literals = append(literals, operand.AsLiteral())
	}
	return pathOf(call.Args()[0]), literals
}

// comparedTexts computes Expr.ComparedTexts.
func comparedTexts(root ast.Expr) map[string][]string {
	texts := map[string][]string{}
	ast.PreOrderVisit(root, ast.NewExprVisitor(func(e ast.Expr) {
		path, literals := splitComparison(e)
		for _, literal := range literals {
			if text, ok := literal.(types.String); ok && len(path) == 1 {
				texts[path[0]] = append(texts[path[0]], string(text))
			}
		}
	}))
	return texts
}

// constantOf returns the JSON token of a string, integer, boolean or null literal. It returns nil
// for any other expression.
func constantOf(e ast.Expr) []byte {
	switch literal := e.AsLiteral().(type) {
	case types.String, types.Int, types.Bool, types.Null:
		token, _ := appendJSON(nil, literal) // appendJSON cannot fail for these types.
		return token
	}
	return nil
}

// rewriter changes a parsed expression to use the replacements and exact numbers.
type rewriter struct {
	ast.ExprFactory
	tree    *ast.AST
	source  []rune
	lastID  int64
	hasLoop bool
}

// rewrite changes tree in place, and reports whether it has a loop.
func rewrite(tree *ast.AST, source string) (hasLoop bool) {
	r := &rewriter{ExprFactory: ast.NewExprFactory(), tree: tree, source: []rune(source), lastID: ast.MaxID(tree)}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(r.visit))
	return r.hasLoop
}

func (r *rewriter) visit(e ast.Expr) {
	switch e.Kind() {
	case ast.ComprehensionKind:
		r.hasLoop = true
	case ast.LiteralKind:
		if rounded, ok := e.AsLiteral().(types.Double); ok {
			e.SetKindCase(r.NewCall(e.ID(), decimalFunction, r.literal(types.String(r.typedDigits(e, float64(rounded))))))
		}
	case ast.SelectKind:
		if path := pathInHas(e); path != nil {
			variable := r.NewIdent(r.newID(), path[0])
			e.SetKindCase(r.NewCall(e.ID(), internalPrefix+operators.Has, variable, r.literal(types.String(strings.Join(path[1:], pathSeparator)))))
		}
	case ast.CallKind:
		switch call := e.AsCall(); {
		case call.IsMemberFunction():
			r.replaceTextFunction(e)
		case call.FunctionName() == operators.Conditional:
			r.convertToBool(call.Args()[:1])
		case slices.Contains([]string{operators.LogicalNot, operators.LogicalAnd, operators.LogicalOr}, call.FunctionName()):
			r.convertToBool(call.Args())
		default:
			r.replaceOperator(e)
		}
	}
}

// accumulator is the variable in which a CEL macro, such as map or all, collects its result.
// Operations on it are not rewritten: they need no replacement, and CEL's own + appends to the
// accumulator without copying it.
const accumulator = "@result"

// convertToBool wraps each operand that may be a column in a call of toTruth.
func (r *rewriter) convertToBool(operands []ast.Expr) {
	for i, operand := range operands {
		if mayBeColumn(operand) && operand.AsIdent() != accumulator {
			operands[i] = r.NewCall(r.newID(), truthFunction, operand)
		}
	}
}

// replaceTextFunction rewrites a call of replace, join or format to use textReplacements, which
// limit the size of the result. It adds the default for an omitted argument.
func (r *rewriter) replaceTextFunction(e ast.Expr) {
	call := e.AsCall()
	name, args := call.FunctionName(), append([]ast.Expr{call.Target()}, call.Args()...)
	switch {
	case name == formatFunction && len(args) == 2:
		call.Args()[0] = r.NewCall(r.newID(), internalPrefix+name, args[1])
		return
	case name == replaceFunction && len(args) == 3:
		args = append(args, r.literal(types.IntNegOne))
	case name == joinFunction && len(args) == 1:
		args = append(args, r.literal(types.String("")))
	}
	if with, ok := textReplacements[name]; ok && name != formatFunction && len(args) == with.arity {
		e.SetKindCase(r.NewCall(e.ID(), internalPrefix+name, args...))
	}
}

// replaceOperator rewrites a call of an operator or conversion that has an entry in replacements.
func (r *rewriter) replaceOperator(e ast.Expr) {
	call := e.AsCall()
	args := call.Args()
	with, ok := replacements[call.FunctionName()]
	if !ok || len(args) != min(with.arity, 2) || args[0].AsIdent() == accumulator {
		return
	}
	if with.arity == 3 && mayBeColumn(args[0]) && mayBeColumn(args[1]) {
		args = append(args, r.NewIdent(r.newID(), textualVariable))
	} else if with.arity == 3 {
		args = append(args, r.literal(types.False))
	}
	e.SetKindCase(r.NewCall(e.ID(), internalPrefix+call.FunctionName(), args...))
}

// mayBeColumn reports whether an operand may be a column's value as the source sent it, and not a
// literal or a computed value.
func mayBeColumn(e ast.Expr) bool {
	switch e.AsCall().FunctionName() {
	case operators.Index, operators.Conditional, "orValue", "value":
		return true
	}
	return e.Kind() == ast.SelectKind || e.Kind() == ast.IdentKind
}

// typedDigits returns a floating-point literal as the user typed it. CEL's parser keeps only the
// rounded float64, so the digits are read from the source text. If those digits do not give the
// same float64, typedDigits returns the text of the rounded value.
func (r *rewriter) typedDigits(e ast.Expr, rounded float64) string {
	at, _ := r.tree.SourceInfo().GetOffsetRange(e.ID())
	text := numberPattern.FindString(strings.TrimLeft(string(r.source[at.Start:]), "- \t\r\n"))
	if math.Signbit(rounded) {
		text = "-" + text
	}
	if again, err := strconv.ParseFloat(text, 64); err != nil || again != rounded {
		return strconv.FormatFloat(rounded, 'g', -1, 64)
	}
	return text
}

func (r *rewriter) newID() int64 {
	r.lastID++
	return r.lastID
}

func (r *rewriter) literal(v ref.Val) ast.Expr { return r.NewLiteral(r.newID(), v) }

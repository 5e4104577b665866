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

func pathTo(object ast.Expr, member string) []string {
	if path := pathOf(object); path != nil {
		return append(path, member)
	}
	return nil
}

// pathInHas returns the path in has(path), or nil.
func pathInHas(e ast.Expr) []string {
	if e.Kind() != ast.SelectKind || !e.AsSelect().IsTestOnly() {
		return nil
	}
	return pathTo(e.AsSelect().Operand(), e.AsSelect().FieldName())
}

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

// splitComparison takes apart `path == literal`, `path != literal` and `path in [literals]`. For anything else, path is nil.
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

func constantOf(e ast.Expr) []byte {
	switch literal := e.AsLiteral().(type) {
	case types.String, types.Int, types.Bool, types.Null:
		token, _ := appendJSON(nil, literal) // These always have a form in JSON.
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

// accumulator is a macro's own variable. It needs no replacement, and CEL grows it in place.
const accumulator = "@result"

func (r *rewriter) convertToBool(operands []ast.Expr) {
	for i, operand := range operands {
		if mayBeColumn(operand) && operand.AsIdent() != accumulator {
			operands[i] = r.NewCall(r.newID(), truthFunction, operand)
		}
	}
}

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

// mayBeColumn says whether an operand can be a value that is passed on as it was sent.
func mayBeColumn(e ast.Expr) bool {
	switch e.AsCall().FunctionName() {
	case operators.Index, operators.Conditional, "orValue", "value":
		return true
	}
	return e.Kind() == ast.SelectKind || e.Kind() == ast.IdentKind
}

// typedDigits returns a number as it was typed, since the parser has rounded it.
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

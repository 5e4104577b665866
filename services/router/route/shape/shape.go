// Package shape builds the value of a route's output from a row, as the route's select, add, drop and mask say.
//
// Compile checks those settings and returns a Shape (this file, and mask.go). A Shaper applies a Shape to
// each row (shaper.go). Masks and drops are held in an EditTree, which an Editor applies while it copies
// JSON (editor.go, and jsontext.go for JSON inside a string). What is not edited keeps its bytes.
//
// A Shape never changes, so goroutines may share it. A Shaper or an Editor belongs to one goroutine.
package shape

import (
	"slices"
	"unique"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/expr"
)

// Shape is a route's select, add, drop and mask, compiled.
type Shape struct {
	// selects says that the output has only the members. Otherwise they follow the row's or item's own members.
	selects bool
	members []*member
	// sharedMembers counts the leading members that only copy a value of the row. Those members have the
	// same text for all items of one row, and for all routes whose select starts with the same entries.
	sharedMembers int
	// drops has the route's drop, and the names of the members, which replace the row's columns of those names.
	drops *EditTree

	// masks lists the route's masks, and outputMasks holds them by path. A mask's name applies to a
	// member of the output, and to a column of row, old, item and each looked-up row.
	masks       []*mask
	outputMasks *EditTree
	// templateMasks also has the columns that reach the output only inside a masked member.
	templateMasks *EditTree
}

// member is one entry of select or add.
type member struct {
	// setting is the entry's name in failures, such as "add.total".
	name, setting string
	quotedName    []byte
	// label is what comes before the value, if the member is not the first: a comma, quotedName and a colon.
	label []byte
	value *expr.Expr
	// entry is equal for the members of any routes that have the same name and the same expression.
	entry unique.Handle[[2]string]
	// masks apply to the member because of the member's own name.
	masks *EditTree
	// sourceMasks apply because the expression is a plain path that copies a masked column.
	sourceMasks *EditTree
	// drops are the drops inside the member's value.
	drops *EditTree
}

// TemplateMasks returns the masks for the values in the route's topics, keys and headers. It returns nil for a nil Shape.
func (sh *Shape) TemplateMasks() *EditTree {
	if sh == nil {
		return nil
	}
	return sh.templateMasks
}

// HasExpressions says whether the route has select or add.
func (sh *Shape) HasExpressions() bool { return len(sh.members) > 0 }

// Options is what Compile needs from the rest of the route.
type Options struct {
	// Each is the route's compiled each, or nil.
	Each *expr.Expr
	// CompileExpression compiles an expression with the route's variables.
	CompileExpression func(source string) (*expr.Expr, error)
	// Errorf returns the error for a mistake in a setting. The setting's path starts inside the route, as in "mask.phone".
	Errorf func(setting, format string, args ...any) error
}

// compiler builds the Shape of one route.
type compiler struct {
	*Shape
	Options
	route *routerv1.Route
}

// Compile returns the Shape of a route. It returns nil for a route that passes its rows on unchanged.
func Compile(route *routerv1.Route, options Options) (*Shape, error) {
	if len(route.Select)+len(route.Add)+len(route.Drop)+len(route.Mask) == 0 {
		return nil, nil
	}
	c := &compiler{&Shape{selects: len(route.Select) > 0}, options, route}
	setting, entries := "add", route.Add
	if c.selects {
		if setting, entries = "select", route.Select; len(route.Add)+len(route.Drop) > 0 {
			return nil, c.Errorf("select", "names all of the output's members, so it excludes add and drop")
		}
	}
	if err := c.compileMasks(); err != nil {
		return nil, err
	}
	for _, name := range route.Drop {
		c.drops = c.drops.withName(name, nil)
	}
	for _, entry := range entries {
		if err := c.compileMember(setting+"."+entry.Name, entry); err != nil {
			return nil, err
		}
	}
	for _, m := range c.members {
		if m.masks != nil {
			c.maskSourcesInTemplates(m)
		}
	}
	for _, m := range c.members {
		if !c.selects || len(c.masks) > 0 || m.drops != nil || len(m.value.Path) == 0 || m.value.Path[0] != "row" {
			break
		}
		c.sharedMembers++
	}
	return c.Shape, nil
}

func (c *compiler) compileMember(setting string, entry *routerv1.Binding) error {
	if slices.Contains(c.route.Drop, entry.Name) {
		return c.Errorf(setting, "is in drop too")
	}
	x, err := c.CompileExpression(entry.Value)
	if err != nil {
		return c.Errorf(setting, "%v", err)
	}
	path := []string{entry.Name}
	m := &member{
		name: entry.Name, setting: setting, quotedName: jsonscan.AppendQuoted(nil, entry.Name), value: x,
		masks: c.outputMasks.At(path), drops: c.drops.At(path).clone(),
	}
	m.label, m.entry = slices.Concat([]byte(","), m.quotedName, []byte(":")), unique.Make([2]string{entry.Name, entry.Value})
	c.members, c.drops = append(c.members, m), c.drops.with(path, nil)
	switch {
	case m.masks.editsWholeValue(): // The member's own mask hides whatever the expression reads.
	case x.Path == nil:
		return c.checkRevealsNoMaskedColumn(setting, x)
	case c.holdsColumns(x.Path[0]) && c.outputMasks.At(x.Path[1:]) != m.masks:
		m.sourceMasks = c.outputMasks.At(x.Path[1:])
	}
	return nil
}

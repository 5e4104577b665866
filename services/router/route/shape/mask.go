package shape

import (
	"slices"
	"strings"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/router/expr"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

// mask is one entry of a route's mask setting.
type mask struct {
	*routerv1.Mask
	name string
	// path is the name, split at its dots.
	path []string
	// missing is the failure of a row that lacks the column.
	missing *failure.Failure
}

func (c *compiler) compileMasks() error {
	for _, entry := range c.route.Mask {
		if (entry.Value.KeepLast == nil) == (entry.Value.HashKey == "") {
			return c.Errorf("mask."+entry.Name, "expected exactly one of keep_last and hash_key, which must not be empty")
		}
		m := &mask{entry.Value, entry.Name, strings.Split(entry.Name, "."),
			failure.Newf(failure.MaskedColumnMissing, "mask: the row has no %q; correct the name, or set optional: true", entry.Name)}
		c.masks, c.outputMasks, c.templateMasks = append(c.masks, m), c.outputMasks.withName(m.name, m), c.templateMasks.withName(m.name, m)
	}
	if c.Each == nil {
		return nil
	}
	// A mask finds an item's members by their own names. A mask on the array's name would not hide the items.
	if err := c.checkRevealsNoMaskedColumn("each", c.Each); err != nil {
		return err
	}
	// The array holds the items, so each copy of the array needs the items' masks.
	itemMasks := c.outputMasks.clone()
	for _, path := range c.Each.PathsRead {
		if holdsChangedRow(path[0]) && len(path) > 1 {
			c.outputMasks, c.templateMasks = c.outputMasks.withTree(path[1:], itemMasks), c.templateMasks.withTree(path[1:], itemMasks)
		}
	}
	return nil
}

// holdsChangedRow says whether an expression's variable holds the changed row or a part of that row.
func holdsChangedRow(variable string) bool {
	return variable == "row" || variable == "old" || variable == "item"
}

// holdsColumns says whether masks apply to the members of an expression's variable.
func (c *compiler) holdsColumns(variable string) bool {
	return holdsChangedRow(variable) || slices.ContainsFunc(c.route.Lookup, func(lookup *routerv1.Binding) bool { return lookup.Name == variable })
}

// checkRevealsNoMaskedColumn refuses an expression that could carry the clear value of a masked column into an output.
func (c *compiler) checkRevealsNoMaskedColumn(setting string, x *expr.Expr) error {
	for _, path := range x.PathsRead {
		m := c.outputMasks.At(path[1:]).findMask(func(m *mask) bool { return !m.AllowDerived })
		if m != nil && c.holdsColumns(path[0]) && !x.IsCondition() {
			return c.Errorf(setting, "could reveal the masked column %q; mask the result too, or give that mask allow_derived: true", m.name)
		}
	}
	return nil
}

// maskSourcesInTemplates gives a member's masks to the columns that the member is computed from. Otherwise a key
// or header could show what the member hides. A column that the output shows anyway gets no mask.
func (c *compiler) maskSourcesInTemplates(m *member) {
	for _, path := range m.value.PathsRead {
		if holdsChangedRow(path[0]) && (len(path) > 1 || !m.masks.editsWholeValue()) && !c.outputShows(path) {
			c.templateMasks = c.templateMasks.withTree(path[1:], m.masks)
		}
	}
}

// outputShows says whether the output keeps the column at an expression's path, or copies that column to a member without masks.
func (c *compiler) outputShows(path []string) bool {
	return !c.selects && !c.drops.At(path[1:]).editsWholeValue() ||
		slices.ContainsFunc(c.members, func(m *member) bool { return m.masks == nil && slices.Equal(m.value.Path, path) })
}

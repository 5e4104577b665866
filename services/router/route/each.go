package route

import (
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

// The limits of what one route's each may make of one row.
const (
	maxItems     = 10_000
	maxItemBytes = 32 << 20
)

var failTooManyItems = failure.Newf(failure.OutputLimit, "each gives more than %d outputs or %d MiB for one row", maxItems, maxItemBytes>>20)

func (p *Plan) compileEach(r *route, at settingPath) (err error) {
	if r.Each == "" {
		return nil
	}
	if r.each, err = p.compileExpression(r, r.Each); err != nil {
		return at.field("each").errorf("%v", err)
	}
	if !r.each.MayReturn(jsonscan.Array) {
		return at.field("each").errorf("expected an array")
	}
	return nil
}

// forEachItem evaluates the route's each on an image of the row, and calls visit for each element of the
// array, until the first failure. During the call, the element is row.values.Item and the variable item.
func (s *Splitter) forEachItem(image *rowImage, row *routedRow, visit func() *failure.Failure) *failure.Failure {
	each, vars := row.route.each, s.varsOf(image, &row.changedRow)
	array, err := each.JSON(vars, &image.items)
	switch kind := jsonscan.KindOf(array); {
	case err != nil:
		return failure.OfExpression("each", err)
	case each.IsPlaceholder(vars):
		return failure.OfUnavailableColumn("each", each.Path[1])
	case kind > jsonscan.Null && kind != jsonscan.Array:
		return failure.Newf(failure.ExpressionFailed, "each: the result is %v, expected an array", kind)
	}
	count, start := 0, len(s.out.Data)
	for item := range jsonscan.Elements(array) {
		if count++; count > maxItems || len(s.out.Data)-start > maxItemBytes {
			return failTooManyItems
		}
		row.values.Item = item
		vars.Set(s.plan.variables.item, item)
		if f := visit(); f != nil {
			return f
		}
	}
	return nil
}

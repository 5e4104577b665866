package route

import (
	"maps"
	"slices"
	"testing"
)

// The patterns come from a real writer, so that the test fails if the stored form and MayLookUp ever disagree.
func TestALookupRecognizesTheKeysThatAnotherPipelineWrites(t *testing.T) {
	for _, c := range []struct {
		written, lookedUp string
		want              bool
	}{
		{"DIM:{TABLE}:{pk}", "DIM:USER:{row.id}", true},
		{"DIM:{row.kind}:{pk}", "DIM:USER:{row.id}", true},
		{"DIM:{TABLE}:{pk}", "DIM:USER:eu-{row.id}", true},
		{"{row.kind}:{pk}", "USER:{row.id}:profile", true},
		{"DIM:{TABLE}:{pk}", "DIM:CITY:{row.id}", false},
		{"user:{pk}:profile", "user:{row.id}:cart", false},
	} {
		writer := newHarness(t, `- {name: w, redis: {key: "`+c.written+`"}}`)
		writer.run(maxwell("shop.user", "insert", `{"id":1,"kind":"USER"}`))
		patterns := slices.Collect(maps.Keys(writer.state.owners))
		reader := newHarness(t, `- {name: r, lookup: {user: "`+c.lookedUp+`"}, add: {user: user}, kafka: {topic: out}}`)
		if len(patterns) != 1 || reader.Plan().MayLookUp(patterns[0]) != c.want {
			t.Errorf("%s is stored as %q; want a lookup of %s to match: %t", c.written, patterns, c.lookedUp, c.want)
		}
	}
}

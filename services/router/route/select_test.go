package route

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// Routes whose select starts with the same entries share the text of those members. That must never show in an output.
func TestARouteGivesTheSameOutputBesideOtherRoutesAsAlone(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
	for range 150 {
		var routes []string
		for i := range 4 {
			entries := []string{"a: row.a", "b: " + pick("row.b", "row.b", "row.a"), pick("c", "c", "d") + ": row.o.c", "e: row.e"}[:1+rng.IntN(4)]
			shape := pick(
				"select: {%s}", "select: {%s}", "select: {%s, n: 'row.e + 1'}", "each: row.items, select: {%s, i: item}",
				"add: {%s}", "mask: {a: {keep_last: 1, optional: true}}, select: {%s}")
			routes = append(routes, fmt.Sprintf("- {name: r%d, %s, kafka: {topic: r%[1]d}}", i, fmt.Sprintf(shape, strings.Join(entries, ", "))))
		}
		var records []record
		for range 6 {
			records = append(records, event(fmt.Sprintf(`{%s%s%s%s"items":[%s]}`,
				pick(``, `"a":"xyz",`, `"\u0061":null,`), pick(``, `"b":[1],`), pick(``, `"o":{"c":2},`), pick(``, `"e":3,`), pick(``, `1`, `1,2,3`))))
		}
		together := newHarness(t, strings.Join(routes, "\n")).run(records...)
		for i, route := range routes {
			ofOtherRoute := func(line string) bool { return !strings.HasPrefix(line, fmt.Sprint("r", i)) }
			got, want := slices.DeleteFunc(slices.Clone(together), ofOtherRoute), slices.DeleteFunc(newHarness(t, route).run(records...), ofOtherRoute)
			if !slices.Equal(got, want) {
				t.Fatalf("r%d of\n%s\ngives %q,\nbut alone %q", i, strings.Join(routes, "\n"), got, want)
			}
		}
	}
}

func TestSharedMembersAreLeftOutOrFoundByAnySpelling(t *testing.T) {
	h := newHarness(t, `
- {name: one, select: {a: row.a, b: row.b}, kafka: {topic: "one{OP}"}}
- {name: two, each: row.items, select: {a: row.a, b: row.c, i: item}, kafka: {topic: "two{OP}"}}`)
	h.expect(event(`{"\u0061":"x","a":"later","b":2,"c":3,"items":[4,5]}`), `oneI nokey {"a":"x","b":2}`, `twoI nokey {"a":"x","b":3,"i":4}`, `twoI nokey {"a":"x","b":3,"i":5}`)
	h.expect(event(`{"b":2,"items":[4]}`), `oneI nokey {"b":2}`, `twoI nokey {"i":4}`)
}

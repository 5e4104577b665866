package route

import (
	"fmt"
	"slices"
	"testing"
)

func TestEachDistinctKeyOfAFirstSeenRecordIsLookedUpOnceAndAMissIsNull(t *testing.T) {
	h := newHarness(t, `
- name: r
  first_seen: {key: "{row.mid}", time: row.ts, zone: UTC}
  lookup: {user: "U:{row.uid}", again: "U:{row.uid}"}
  select: {big: user.big, found: again != null}
  kafka: {topic: T}`)
	h.state.rows = map[string]string{"U:1": " {\"big\":12345678901234567890.10}\n", "U:3": "", "U:4": "text"}
	var in []record
	for i, uid := range []string{`1`, `"1"`, `2`, `null`, `3`, `4`} {
		in = append(in, visit(fmt.Sprint(i), midnight, `,"uid":`+uid))
	}
	const hit, miss = `T nokey {"big":12345678901234567890.10,"found":true} op=insert`, `T nokey {"found":false} op=insert`
	h.expectAll(append(in, visit("0", midnight, `,"uid":99`)), hit, hit, miss, miss, "dead r LOOKUP_INVALID", "dead r LOOKUP_INVALID")
	if misses := h.stats.Snapshot().LookupMisses; h.state.calls != 2 || !slices.Equal(h.state.lookedUp, []string{"U:1", "U:2", "U:3", "U:4"}) || misses[1].Count != 2 {
		t.Errorf("%d calls for %q, and the misses %v", h.state.calls, h.state.lookedUp, misses)
	}
	h.state.rows["U:2"] = `{"big":2}`
	h.expect(visit("new", midnight, `,"uid":2`), `T nokey {"big":2,"found":true} op=insert`)
}

func TestAMaskHidesAKeyFromOutputsAndNotFromLookups(t *testing.T) {
	h := newHarness(t, `
- {name: r, lookup: {user: "U:{row.phone}"}, add: {name: user.name}, mask: {phone: {keep_last: 1}}, kafka: {topic: T}}`)
	h.state.rows = map[string]string{"U:123": `{"name":"n"}`}
	h.expect(event(`{"phone":"123"}`), `T nokey {"phone":"**3","name":"n"} op=insert`)
}

package route

import (
	"fmt"
	"testing"
	"time"
)

// midnight is the start of 2 March 2026 in Shanghai.
const midnight = 1_772_380_800_000

func visit(mid string, ts int64, more string) record {
	return event(fmt.Sprintf(`{"mid":%q,"ts":%d%s}`, mid, ts, more))
}

const firstVisits = `
- name: r
  first_seen: {key: "{row.mid}", time: row.ts, zone: Asia/Shanghai}
  select: {mid: row.mid, dt: date, n: row.n}
  kafka: {topic: "T_{date}", key: ""}`

func TestOnlyTheFirstRecordOfAKeyAndDayPassesAndRereadRecordsAgree(t *testing.T) {
	h := newHarness(t, firstVisits)
	in := []record{visit("a", midnight-1, `,"n":0`), visit("a", midnight-9, `,"n":1`), visit("a", midnight, `,"n":2`), visit("b", midnight-1, `,"n":3`), visit("a", midnight+1, `,"n":4`)}
	for range 2 {
		h.expectAll(in,
			`T_2026-03-01 nokey {"mid":"a","dt":"2026-03-01","n":0} op=insert`,
			`T_2026-03-02 nokey {"mid":"a","dt":"2026-03-02","n":2} op=insert`,
			`T_2026-03-01 nokey {"mid":"b","dt":"2026-03-01","n":3} op=insert`)
	}
	h.expect(visit("b", midnight-1, ""))
	if stats := h.stats.Snapshot(); stats.Repeats[0].Count != 5 || stats.Records != 11 || len(stats.Unrouted) > 0 || h.state.calls != 3 {
		t.Errorf("%d calls, and %v", h.state.calls, stats)
	}
}

func TestARecordWithoutAUsableTimeOrKeyIsADeadLetterAndClaimsNothing(t *testing.T) {
	h := newHarness(t, firstVisits)
	for _, ts := range []string{`null`, `"noon"`, `1.5`, `1772380800`, `-1`, `1772380800000000`, `9223372036854775807`, fmt.Sprint(time.Now().Add(48 * time.Hour).UnixMilli())} {
		h.expect(event(`{"mid":"a","ts":`+ts+`}`), "dead r BAD_TIME")
	}
	h.expect(event(`{"mid":"a"}`), "dead r BAD_TIME")
	h.expect(event(`{"ts":1772380800000}`), "dead r MISSING_KEY")
	if len(h.state.holders) > 0 {
		t.Errorf("claims: %v", h.state.holders)
	}
	h.state.forgottenDate = "2026-03-01"
	h.expect(visit("a", midnight-1, ""), "dead r TOO_LATE")
}

func TestOnlyTheFirstRowOrItemOfARecordPassesForAKey(t *testing.T) {
	h := newHarness(t, `
- {name: rows, from: [canal], first_seen: {key: "{row.k}", time: row.at, zone: UTC}, select: {id: row.id}, kafka: {topic: T}}
- {name: items, from: [json], each: row.all, first_seen: {key: "{item.k}", time: row.ts, zone: UTC}, select: {n: item.n}, kafka: {topic: T}}`)
	const at = `"at":"1772380800000"`
	for range 2 {
		h.expect(canal("INSERT", `["id"]`, `[{"id":"1","k":"a",`+at+`},{"id":"2","k":"a",`+at+`},{"id":"3","k":"b",`+at+`}]`, "null"),
			`T key=1 {"id":"1"} op=insert`, `T key=3 {"id":"3"} op=insert`)
		h.expect(visit("", midnight, `,"all":[{"k":"a","n":0},{"k":"b","n":1},{"k":"a","n":2}]`), `T nokey {"n":0} op=insert`, `T nokey {"n":1} op=insert`)
	}
	h.expect(canal("DELETE", `["id"]`, `[{"id":"9","k":"z",`+at+`}]`, "null"))
}

func TestOnlyATableInItsSetClaimsKeys(t *testing.T) {
	h := newHarness(t, `
- {name: r, tables_from: S, first_seen: {key: "{row.k}", time: ts, zone: UTC}, kafka: {topic: "T_{table}"}}`)
	in := []record{maxwell("d.a", "insert", `{"k":1}`), maxwell("d.b", "insert", `{"k":1}`)}
	h.state.sets["S"] = map[string]bool{"a": true}
	h.expectAll(in, `T_a nokey {"k":1} op=insert`)
	h.state.sets["S"], h.state.holders = map[string]bool{"b": true}, nil
	h.expectAll(in, `T_b nokey {"k":1} op=insert`)
}

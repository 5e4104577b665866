package route

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func (m *memory) ClaimFirstSeen(_ context.Context, days []*FirstSeenDay) error {
	m.calls++
	if m.holders == nil {
		m.holders = map[string]RecordID{}
	}
	for _, day := range days {
		day.Forgotten = day.Date == m.forgotten
		for i, s := range day.Claims {
			name := fmt.Sprint(day.Route, day.Date, s.Key)
			if _, held := m.holders[name]; !held {
				m.holders[name] = s.At
			}
			day.Claims[i].At = m.holders[name]
		}
	}
	return nil
}

func (m *memory) LookUpRows(_ context.Context, keys []string) ([][]byte, error) {
	m.calls++
	m.asked = append(m.asked, keys...)
	rows := make([][]byte, len(keys))
	for i, key := range keys {
		if row, found := m.rows[key]; found {
			rows[i] = []byte(row)
		}
	}
	return rows, nil
}

// midnight is the start of 2 March 2026 in Shanghai.
const midnight = 1_772_380_800_000

func visit(mid string, ts int64, more string) record {
	return event(fmt.Sprintf(`{"mid":%q,"ts":%d%s}`, mid, ts, more))
}

func (b *bench) expectAll(in []record, want ...string) {
	b.Helper()
	if diff := cmp.Diff(want, b.run(in...)); diff != "" {
		b.Errorf("(-want +got):\n%s%s", diff, b.details)
	}
}

const firstVisits = `
- name: r
  first_seen: {key: "{row.mid}", time: row.ts, zone: Asia/Shanghai}
  select: {mid: row.mid, dt: date, n: row.n}
  kafka: {topic: "T_{date}", key: ""}`

func TestOnlyTheFirstRecordOfAKeyAndDayPassesAndAReplayAgrees(t *testing.T) {
	b := newBench(t, firstVisits)
	in := []record{visit("a", midnight-1, `,"n":0`), visit("a", midnight-9, `,"n":1`), visit("a", midnight, `,"n":2`), visit("b", midnight-1, `,"n":3`), visit("a", midnight+1, `,"n":4`)}
	for range 2 {
		b.expectAll(in,
			`T_2026-03-01 nokey {"mid":"a","dt":"2026-03-01","n":0} op=insert`,
			`T_2026-03-02 nokey {"mid":"a","dt":"2026-03-02","n":2} op=insert`,
			`T_2026-03-01 nokey {"mid":"b","dt":"2026-03-01","n":3} op=insert`)
	}
	b.expect(visit("b", midnight-1, ""))
	if stats := b.stats.Snapshot(); stats.Repeats[0].Count != 5 || stats.Records != 11 || len(stats.Unrouted) > 0 || b.redis.calls != 3 {
		t.Errorf("%d calls, and %v", b.redis.calls, stats)
	}
}

func TestARecordWithoutAUsableTimeOrKeyIsADeadLetterAndClaimsNothing(t *testing.T) {
	b := newBench(t, firstVisits)
	for _, ts := range []string{`null`, `"noon"`, `1.5`, `1772380800`, `-1`, `1772380800000000`, `9223372036854775807`, fmt.Sprint(time.Now().Add(48 * time.Hour).UnixMilli())} {
		b.expect(event(`{"mid":"a","ts":`+ts+`}`), "dead r BAD_TIME")
	}
	b.expect(event(`{"mid":"a"}`), "dead r BAD_TIME")
	b.expect(event(`{"ts":1772380800000}`), "dead r MISSING_KEY")
	if len(b.redis.holders) > 0 {
		t.Errorf("claims: %v", b.redis.holders)
	}
	b.redis.forgotten = "2026-03-01"
	b.expect(visit("a", midnight-1, ""), "dead r TOO_LATE")
}

func TestOfOneRecordsRowsAndItemsTheFirstPasses(t *testing.T) {
	b := newBench(t, `
- {name: rows, from: [canal], first_seen: {key: "{row.k}", time: row.at, zone: UTC}, select: {id: row.id}, kafka: {topic: T}}
- {name: items, from: [json], each: row.all, first_seen: {key: "{item.k}", time: row.ts, zone: UTC}, select: {n: item.n}, kafka: {topic: T}}`)
	const at = `"at":"1772380800000"`
	for range 2 {
		b.expect(canal("INSERT", `["id"]`, `[{"id":"1","k":"a",`+at+`},{"id":"2","k":"a",`+at+`},{"id":"3","k":"b",`+at+`}]`, "null"),
			`T key=1 {"id":"1"} op=insert`, `T key=3 {"id":"3"} op=insert`)
		b.expect(visit("", midnight, `,"all":[{"k":"a","n":0},{"k":"b","n":1},{"k":"a","n":2}]`), `T nokey {"n":0} op=insert`, `T nokey {"n":1} op=insert`)
	}
	b.expect(canal("DELETE", `["id"]`, `[{"id":"9","k":"z",`+at+`}]`, "null"))
}

func TestOnlyATableInItsSetClaimsKeys(t *testing.T) {
	b := newBench(t, `
- {name: r, tables_from: S, first_seen: {key: "{row.k}", time: ts, zone: UTC}, kafka: {topic: "T_{table}"}}`)
	in := []record{maxwell("d.a", "insert", `{"k":1}`), maxwell("d.b", "insert", `{"k":1}`)}
	b.redis.sets["S"] = map[string]bool{"a": true}
	b.expectAll(in, `T_a nokey {"k":1} op=insert`)
	b.redis.sets["S"], b.redis.holders = map[string]bool{"b": true}, nil
	b.expectAll(in, `T_b nokey {"k":1} op=insert`)
}

func TestEachDistinctKeyOfAWinnerIsLookedUpOnceAndAMissIsNull(t *testing.T) {
	b := newBench(t, `
- name: r
  first_seen: {key: "{row.mid}", time: row.ts, zone: UTC}
  lookup: {user: "U:{row.uid}", again: "U:{row.uid}"}
  select: {big: user.big, found: again != null}
  kafka: {topic: T}`)
	b.redis.rows = map[string]string{"U:1": " {\"big\":12345678901234567890.10}\n", "U:3": "", "U:4": "text"}
	var in []record
	for i, uid := range []string{`1`, `"1"`, `2`, `null`, `3`, `4`} {
		in = append(in, visit(fmt.Sprint(i), midnight, `,"uid":`+uid))
	}
	const hit, miss = `T nokey {"big":12345678901234567890.10,"found":true} op=insert`, `T nokey {"found":false} op=insert`
	b.expectAll(append(in, visit("0", midnight, `,"uid":99`)), hit, hit, miss, miss, "dead r LOOKUP_INVALID", "dead r LOOKUP_INVALID")
	if misses := b.stats.Snapshot().LookupMisses; b.redis.calls != 2 || !slices.Equal(b.redis.asked, []string{"U:1", "U:2", "U:3", "U:4"}) || misses[1].Count != 2 {
		t.Errorf("%d calls for %q, and the misses %v", b.redis.calls, b.redis.asked, misses)
	}
	b.redis.rows["U:2"] = `{"big":2}`
	b.expect(visit("new", midnight, `,"uid":2`), `T nokey {"big":2,"found":true} op=insert`)
}

func TestAMaskHidesAKeyFromOutputsAndNotFromLookups(t *testing.T) {
	b := newBench(t, `
- {name: r, lookup: {user: "U:{row.phone}"}, add: {name: user.name}, mask: {phone: {keep_last: 1}}, kafka: {topic: T}}`)
	b.redis.rows = map[string]string{"U:123": `{"name":"n"}`}
	b.expect(event(`{"phone":"123"}`), `T nokey {"phone":"**3","name":"n"} op=insert`)
}

func TestMistakesInFirstSeenLookupAndOpenSearchAreFoundAtOnce(t *testing.T) {
	const seen, out = `first_seen: {key: "{row.k}", time: ts, zone: UTC}`, `, kafka: {topic: T}`
	for route, want := range map[string]string{
		`first_seen: {key: "{row.k}", time: ts}` + out:                                    "first_seen.zone: expected a time zone",
		`first_seen: {key: "{row.k}", time: ts, zone: Local}` + out:                       "first_seen.zone",
		`first_seen: {key: "{row.k}", zone: UTC}` + out:                                   "first_seen.time: is required",
		`first_seen: {key: "{date}", time: ts, zone: UTC}` + out:                          "only after first_seen",
		seen + `, ops: [delete]` + out:                                                    "takes no deletes",
		seen + out + "}\n- {name: s, unless: [r]" + out:                                   "has first_seen",
		`lookup: {row: "U:{pk}"}` + out:                                                   "expected a name",
		`lookup: {"null": "U:{pk}"}` + out:                                                "CEL's own",
		`lookup: {u: "U:{pk}"}, when: u != null` + out:                                    "undeclared reference",
		`lookup: {u: "D:U:{pk}"}` + out + "}\n- {name: s, redis: {key: 'D:{TABLE}:{pk}'}": `route "s" of this pipeline may write`,
		`lookup: {u: "D:U:{pk}"}, tables: [u], redis: {key: "D:{TABLE}:{pk}"}`:            "may write",
		`lookup: {u: "D:U:{pk}"}, tables: [v], redis: {key: "D:{TABLE}:{pk}"}`:            "",
		`add: {h: 'format_time(ts, "%H", "Asia/Shangai")'}` + out:                         "expected a time zone",
		`add: {h: 'format_time(ts, "yyyy", "UTC")'}` + out:                                "a layout needs",
		`opensearch: {index: Users}`:                                                      "lower case",
		`opensearch: {index: "i_{op}"}`:                                                   "cannot hold the operation",
		`opensearch: {index: i, id: "{table}"}`:                                           "share one document",
		`each: row.all, opensearch: {index: i}`:                                           "needs an {item.field}",
	} {
		if _, err := compile(preamble + "- {name: r, " + route + "}" + withSearch); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", route, err, want)
		}
	}
	if _, err := compile(preamble + "- {name: r, opensearch: {index: i}}"); !strings.Contains(fmt.Sprint(err), "needs opensearch.url") {
		t.Errorf("without a server: %v", err)
	}
}

package route

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestRecordGoesToEveryRouteThatMatches(t *testing.T) {
	h := newHarness(t, `
- {name: facts, tables: [user, "order_[0-9][!a-z]"], kafka: {topic: "DWD_{TABLE}_{OP}"}}
- {name: dims, databases: [shop], tables: [user], redis: {key: "DIM:{TABLE}:{pk}", ttl: 1h}}
- {name: gone, from: [maxwell], ops: [delete], kafka: {topic: gone, key: "", headers: {from: "{database}.{table}", who: "{row.name}"}}}
- {name: log, from: [events], kafka: {topic: "log.{row.a.kind}", key: "{row.user}"}}`)
	row := `{"id": 9007199254740993, "price":1.10,"s":"\uD83C\uDF75"}`
	h.expect(maxwell("shop.user", "bootstrap-insert", row), "DWD_USER_I key=9007199254740993 "+row, "SET DIM:USER:9007199254740993 "+row+" ttl=1h0m0s")
	h.expect(maxwell("shop.user", "delete", `{"id":1}`), `DWD_USER_D key=1 {"id":1}`, "DEL DIM:USER:1", `gone nokey {"id":1} from=shop.user op=delete`)
	h.expect(maxwell("x.y", "delete", `{"name":"ann"}`), `gone nokey {"name":"ann"} from=x.y op=delete who=ann`)
	h.expect(maxwell("x.order_07", "update", `{"n":1}`), `DWD_ORDER_07_U nokey {"n":1}`)
	h.expect(maxwell("x.order_0x", "insert", `{}`))
	h.expect(maxwell("x.User", "insert", `{}`))
	h.expect(maxwell("shop.user", "bootstrap-start", `{}`))
	h.expect(event(`{"user":"","a":{"kind":"x y"}}`), `log.x-u0020y key= {"user":"","a":{"kind":"x y"}} op=insert`)
	h.expect(event(`{"a":{"kind":1}}`), "dead log MISSING_KEY")
	h.expect(event(`{"a":`), "dead  INVALID_MESSAGE")

	stats := h.stats.Snapshot()
	got := fmt.Sprintln(stats.Records, stats.Controls[0].Kind, stats.Unrouted[1].Table, len(stats.DeadLetters), stats.Outputs[0].Destination, stats.Outputs[0].Count)
	if want := "10 bootstrap x.order_0x 2 DIM:USER:{pk} 2\n"; got != want {
		t.Errorf("counts are %s, want %s", got, want)
	}
}

func TestTableSetIsQueriedOnceForEachInput(t *testing.T) {
	h := newHarness(t, `- {name: a, tables_from: S, kafka: {topic: "{table}_{op}"}}`)
	in := maxwell("d.t", "insert", `{"id":1}`)
	h.expect(in)
	h.state.sets["S"] = map[string]bool{"t": true}
	if got := h.run(in, maxwell("d.u", "insert", `{}`), in); len(got) != 2 {
		t.Errorf("after adding the table: %q", got)
	}
	h.state.sets["S"] = nil
	h.expect(in)
	if stats := h.stats.Snapshot(); h.state.calls != 3 || stats.Records != 5 || stats.Unrouted[0].Count != 2 || stats.Outputs[0].Count != 2 {
		t.Errorf("%d calls for 3 inputs, and counts %v", h.state.calls, stats)
	}
}

func TestMaxwellsBootstrapTableGoesOnlyToARouteThatNamesIt(t *testing.T) {
	h := newHarness(t, `
- {name: all, tables: ["*"], kafka: {topic: "all_{op}"}}
- {name: named, tables: [bootstrap], kafka: {topic: "named_{op}"}}`)
	h.expect(maxwell("maxwell.bootstrap", "insert", `{}`), "named_insert nokey {}")
}

func TestBadRowsOfOneMessageAreOneDeadLetter(t *testing.T) {
	h := newHarness(t, `- {name: r, redis: {key: "T:{pk}"}}`)
	h.expect(canal("INSERT", `["id"]`, `[{"id":"1"},{"id":null},{},{"id":"4"}]`, "null"), `SET T:1 {"id":"1"}`, `SET T:4 {"id":"4"}`, "dead r MISSING_KEY")
	h.expectDetail(`2 of the message's 4 rows failed, first row 2: redis.key needs column "id", which is null`)
	h.expect(canal("INSERT", "null", `[{"id":"1"}]`, "null"), "dead r MISSING_KEY")
	h.expect(canal("TRUNCATE", "null", "null", "null"), "dead r TRUNCATE")
}

func TestSecondTableCannotWriteTheKeysOfTheFirst(t *testing.T) {
	h := newHarness(t, `- {name: r, when: "row.id > 0", redis: {key: "DIM:{TABLE}:{pk}"}}`)
	h.expect(maxwell("c.user", "update", `{"id":0}`), "DEL DIM:USER:0") // A removal claims nothing.
	got := h.run(maxwell("a.user", "insert", `{"id":1}`), maxwell("b.user", "delete", `{"id":1}`))
	if fmt.Sprint(got) != `[SET DIM:USER:1 {"id":1} dead r KEY_CONFLICT]` {
		t.Errorf("got %q", got)
	}
	h.expectDetail(`redis-cli HDEL shunt:owners:p 'DIM:USER:*'`)
	h.expect(maxwell("c.user", "update", `{"id":0}`))
	delete(h.state.owners, "DIM:USER:*")
	h.expect(maxwell("b.user", "insert", `{"id":1}`), `SET DIM:USER:1 {"id":1}`)
}

func TestOutputsCannotGoToSourcesOrOwnState(t *testing.T) {
	h := newHarness(t, `
- {name: k, from: [maxwell], kafka: {topic: "{table}"}}
- {name: r, from: [json], redis: {key: "{row.k}"}}
- {name: s, tables_from: SET, kafka: {topic: x}}`)
	for _, table := range []string{"canal", "pg.x", "shunt.p.dead", "__consumer_offsets"} {
		h.expect(maxwell("d."+table, "insert", `{}`), "dead k RESERVED_TOPIC")
	}
	h.expect(maxwell("d."+strings.Repeat("表", 42), "insert", `{}`), "dead k ILLEGAL_TOPIC")
	h.expect(maxwell("d.订单", "insert", `{}`), "-u8BA2-u5355 nokey {} op=insert")
	for _, key := range []string{"shunt:x", "offsets:json:p", "SET"} {
		h.expect(event(`{"k":"`+key+`"}`), "dead r RESERVED_KEY")
	}
}

func TestDifferentRowsNeverShareAKey(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	text := func(pieces ...string) (s string) {
		for range random.IntN(4) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	h := newHarness(t, `- {name: r, key_columns: [a, b], redis: {key: "K:{row.c}-{pk}"}}`)
	rowOf := map[string]string{}
	for range 20_000 {
		row := fmt.Sprintf(`{"a":%q,"b":%q,"c":%q}`, text(":", `\`, "-", "1"), text(":", `\`, "-"), text(":", `\`, "-"))
		key := strings.Fields(h.run(event(row))[0])[1]
		if other, ok := rowOf[key]; ok && other != row {
			t.Fatalf("%s and %s share %s", row, other, key)
		}
		rowOf[key] = row
	}
	newHarness(t, `- {name: r, redis: {key: "K:{pk}"}}`).expect(event(`{"id":"10:30"}`), `SET K:10:30 {"id":"10:30"}`)
}

func TestEndlessNamesTakeBoundedMemory(t *testing.T) {
	h := newHarness(t, `- {name: r, tables: [none], kafka: {topic: x}}`)
	for input := range 100 {
		records := make([]record, 1000)
		for i := range records {
			records[i] = maxwell(fmt.Sprintf("d.t%d_%d", input, i), "insert", `{}`)
		}
		h.run(records...)
	}
	stats, total := h.stats.Snapshot(), uint64(0)
	for _, u := range stats.Unrouted {
		total += u.Count
	}
	if cached := len(h.sources["maxwell"].tables); total != 100_000 || len(stats.Unrouted) > maxCounts+1 || cached > maxCacheBytes/cacheEntryBytes {
		t.Errorf("counted %d rows under %d names, with %d tables cached", total, len(stats.Unrouted), cached)
	}
}

func TestSetsAreReadOnceForEachFetchAndTable(t *testing.T) {
	h := newHarness(t, `- {name: r, tables_from: S, kafka: {topic: out}}`)
	h.state.sets["S"] = map[string]bool{"u": true}
	for i, step := range []struct {
		fetch         uint64
		table, add    string
		calls, writes int
	}{
		{1, "t", "", 1, 0},
		{1, "t", "t", 1, 0}, // These rows were fetched before the table was added to the set.
		{1, "u", "", 2, 1},
		{2, "t", "", 3, 1},
		{0, "t", "", 4, 1},
		{0, "t", "", 5, 1},
	} {
		h.state.sets["S"][step.add] = true
		input := inputOf([]record{maxwell("d."+step.table, "insert", `{"id":1}`)})
		input.Fetch = step.fetch
		writes, _, err := h.splitOneBatch(input)
		if err != nil || h.state.calls != step.calls || len(writes.Targets) != step.writes {
			t.Errorf("step %d: %d calls and %v, error %v", i, h.state.calls, writes, err)
		}
	}
}

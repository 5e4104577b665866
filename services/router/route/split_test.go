package route

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

func TestRecordGoesToEveryRouteThatMatches(t *testing.T) {
	b := newBench(t, `
- {name: facts, tables: [user, "order_[0-9][!a-z]"], kafka: {topic: "DWD_{TABLE}_{OP}"}}
- {name: dims, databases: [shop], tables: [user], redis: {key: "DIM:{TABLE}:{pk}", ttl: 1h}}
- {name: gone, from: [maxwell], ops: [delete], kafka: {topic: gone, key: "", headers: {from: "{database}.{table}", who: "{row.name}"}}}
- {name: log, from: [events], kafka: {topic: "log.{row.a.kind}", key: "{row.user}"}}`)
	row := `{"id": 9007199254740993, "price":1.10,"s":"\uD83C\uDF75"}`
	b.expect(maxwell("shop.user", "bootstrap-insert", row), "DWD_USER_I key=9007199254740993 "+row, "SET DIM:USER:9007199254740993 "+row+" ttl=1h0m0s")
	b.expect(maxwell("shop.user", "delete", `{"id":1}`), `DWD_USER_D key=1 {"id":1}`, "DEL DIM:USER:1", `gone nokey {"id":1} from=shop.user op=delete`)
	b.expect(maxwell("x.y", "delete", `{"name":"ann"}`), `gone nokey {"name":"ann"} from=x.y op=delete who=ann`)
	b.expect(maxwell("x.order_07", "update", `{"n":1}`), `DWD_ORDER_07_U nokey {"n":1}`)
	b.expect(maxwell("x.order_0x", "insert", `{}`))
	b.expect(maxwell("x.User", "insert", `{}`))
	b.expect(maxwell("shop.user", "bootstrap-start", `{}`))
	b.expect(event(`{"user":"","a":{"kind":"x y"}}`), `log.x-u0020y key= {"user":"","a":{"kind":"x y"}} op=insert`)
	b.expect(event(`{"a":{"kind":1}}`), "dead log MISSING_KEY")
	b.expect(event(`{"a":`), "dead  INVALID_MESSAGE")

	stats := b.stats.Snapshot()
	got := fmt.Sprintln(stats.Records, stats.Controls[0].Kind, stats.Unrouted[1].Table, len(stats.DeadLetters), stats.Outputs[0].Destination, stats.Outputs[0].Count)
	if want := "10 bootstrap x.order_0x 2 DIM:USER:{pk} 2\n"; got != want {
		t.Errorf("counts are %s, want %s", got, want)
	}
}

func TestTableSetIsAskedOnceForEachBatch(t *testing.T) {
	b := newBench(t, `- {name: a, tables_from: S, kafka: {topic: "{table}_{op}"}}`)
	in := maxwell("d.t", "insert", `{"id":1}`)
	b.expect(in)
	b.redis.sets["S"] = map[string]bool{"t": true}
	if got := b.run(in, maxwell("d.u", "insert", `{}`), in); len(got) != 2 {
		t.Errorf("after adding the table: %q", got)
	}
	b.redis.sets["S"] = nil
	b.expect(in)
	if stats := b.stats.Snapshot(); b.redis.calls != 3 || stats.Records != 5 || stats.Unrouted[0].Count != 2 || stats.Outputs[0].Count != 2 {
		t.Errorf("%d calls for 3 batches, and counts %v", b.redis.calls, stats)
	}
}

func TestMaxwellsOwnTableNeedsNaming(t *testing.T) {
	b := newBench(t, `
- {name: all, tables: ["*"], kafka: {topic: "all_{op}"}}
- {name: named, tables: [bootstrap], kafka: {topic: "named_{op}"}}`)
	b.expect(maxwell("maxwell.bootstrap", "insert", `{}`), "named_insert nokey {}")
}

func TestChangedKeyIsRemoved(t *testing.T) {
	b := newBench(t, `
- {name: pk, redis: {key: "T:{pk}"}, merge: true}
- {name: mail, from: [maxwell], redis: {key: "M:{row.mail}"}}`)
	b.expect(maxwell("d.t", "update", `{"id":2,"mail":"a"}`, `{"id":1}`), "DEL T:1", `SET T:2 {"id":2,"mail":"a"}`, `SET M:a {"id":2,"mail":"a"}`)
	b.expect(maxwell("d.t", "update", `{"id":2,"mail":"b"}`, `{"mail":"a"}`), "DEL M:a", `SET T:2 {"id":2,"mail":"b"}`, `SET M:b {"id":2,"mail":"b"}`)
	b.expect(maxwell("d.t", "update", `{"id":2,"mail":null}`, `{"mail":"b"}`), "DEL M:b", `SET T:2 {"id":2,"mail":null}`, "dead mail MISSING_KEY")
	b.expect(canal("UPDATE", `["a","b"]`, `[{"a":"1","b":"3"},{"a":"1","b":"5"}]`, `[{"b":"2"},{"b":"5"}]`),
		"DEL T:1:2", `SET T:1:3 {"a":"1","b":"3"}`, `SET T:1:5 {"a":"1","b":"5"}`)
}

func TestBadRowsOfOneMessageAreOneDeadLetter(t *testing.T) {
	b := newBench(t, `- {name: r, redis: {key: "T:{pk}"}}`)
	b.expect(canal("INSERT", `["id"]`, `[{"id":"1"},{"id":null},{},{"id":"4"}]`, "null"), `SET T:1 {"id":"1"}`, `SET T:4 {"id":"4"}`, "dead r MISSING_KEY")
	b.expectDetail(`2 of the message's 4 rows failed, first row 2: redis.key needs column "id", which is null`)
	b.expect(canal("INSERT", "null", `[{"id":"1"}]`, "null"), "dead r MISSING_KEY")
	b.expect(canal("TRUNCATE", "null", "null", "null"), "dead r TRUNCATE")
}

func TestSecondTableKeepsOffTheFirstsKeys(t *testing.T) {
	b := newBench(t, `- {name: r, when: "row.id > 0", redis: {key: "DIM:{TABLE}:{pk}"}}`)
	b.expect(maxwell("c.user", "update", `{"id":0}`), "DEL DIM:USER:0") // A removal claims nothing.
	got := b.run(maxwell("a.user", "insert", `{"id":1}`), maxwell("b.user", "delete", `{"id":1}`))
	if fmt.Sprint(got) != `[SET DIM:USER:1 {"id":1} dead r KEY_CONFLICT]` {
		t.Errorf("got %q", got)
	}
	b.expectDetail(`redis-cli HDEL shunt:owners:p 'DIM:USER:*'`)
	b.expect(maxwell("c.user", "update", `{"id":0}`))
	delete(b.redis.owners, "DIM:USER:*")
	b.expect(maxwell("b.user", "insert", `{"id":1}`), `SET DIM:USER:1 {"id":1}`)
}

func TestOutputsKeepOffSourcesAndOwnState(t *testing.T) {
	b := newBench(t, `
- {name: k, from: [maxwell], kafka: {topic: "{table}"}}
- {name: r, from: [json], redis: {key: "{row.k}"}}
- {name: s, tables_from: SET, kafka: {topic: x}}`)
	for _, table := range []string{"canal", "pg.x", "shunt.p.dead", "__consumer_offsets"} {
		b.expect(maxwell("d."+table, "insert", `{}`), "dead k RESERVED_TOPIC")
	}
	b.expect(maxwell("d."+strings.Repeat("表", 42), "insert", `{}`), "dead k ILLEGAL_TOPIC")
	b.expect(maxwell("d.订单", "insert", `{}`), "-u8BA2-u5355 nokey {} op=insert")
	for _, key := range []string{"shunt:x", "offsets:json:p", "SET"} {
		b.expect(event(`{"k":"`+key+`"}`), "dead r RESERVED_KEY")
	}
}

func TestDifferentNamesNeverShareATopicOrAKey(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	text := func(pieces ...string) (s string) {
		for range random.IntN(4) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	b := newBench(t, `- {name: r, key_columns: [a, b], redis: {key: "K:{row.c}-{pk}"}}`)
	seen := map[string]string{}
	for range 20_000 {
		name := "t" + text("-", "u", "-u", "002D", "0020", " ", "-u0020", "🍵", "-uD83C", "-uDF75")
		row := fmt.Sprintf(`{"a":%q,"b":%q,"c":%q}`, text(":", `\`, "-", "1"), text(":", `\`, "-"), text(":", `\`, "-"))
		for output, input := range map[string]string{topicName(name): name, strings.Fields(b.run(event(row))[0])[1]: row} {
			if other, ok := seen[output]; ok && other != input {
				t.Fatalf("%s and %s share %s", input, other, output)
			}
			seen[output] = input
		}
		if !config.LegalTopic(topicName(name)) {
			t.Fatalf("%q gives the illegal %q", name, topicName(name))
		}
	}
	if got := topicName("my-users_2.x"); got != "my-users_2.x" {
		t.Errorf("a legal name became %s", got)
	}
	newBench(t, `- {name: r, redis: {key: "K:{pk}"}}`).expect(event(`{"id":"10:30"}`), `SET K:10:30 {"id":"10:30"}`)
}

func TestEndlessNamesTakeBoundedMemory(t *testing.T) {
	b := newBench(t, `- {name: r, tables: [none], kafka: {topic: x}}`)
	for batch := range 100 {
		records := make([]record, 1000)
		for i := range records {
			records[i] = maxwell(fmt.Sprintf("d.t%d_%d", batch, i), "insert", `{}`)
		}
		b.run(records...)
	}
	stats, total := b.stats.Snapshot(), uint64(0)
	for _, u := range stats.Unrouted {
		total += u.Count
	}
	if cached := len(b.sources["maxwell"].tables); total != 100_000 || len(stats.Unrouted) > maxCounts+1 || cached > maxCacheBytes/entryBytes {
		t.Errorf("counted %d rows under %d names, with %d tables cached", total, len(stats.Unrouted), cached)
	}
}

func TestMistakesInRoutesNameTheirLine(t *testing.T) {
	for route, want := range map[string]string{
		`name: a, kafka: {topic: x}`: `routes[1].name: another route`,
		`name: b`:                    `has no output`,
		`name: b, from: [nope], kafka: {topic: x}`:                                       `from[0]: no source`,
		`name: b, ops: [upsert], kafka: {topic: x}`:                                      `ops[0]: expected insert`,
		`name: b, tables: ["a["], kafka: {topic: x}`:                                     `tables[0]: expected a name`,
		`name: b, kafka: {topic: "x{Table}"}`:                                            `unknown placeholder {Table}`,
		`name: b, kafka: {topic: "x{item.a}"}`:                                           `unknown placeholder {item.a}`,
		`name: b, kafka: {topic: "x {table}"}`:                                           `topic's name must be`,
		`name: b, kafka: {topic: "pg.{table}"}`:                                          `sources[3] reads this topic`,
		`name: b, kafka: {topic: "shunt.{table}"}`:                                       `Shunt's own`,
		`name: b, redis: {key: "shunt:{pk}"}`:                                            `own state`,
		`name: b, redis: {key: "DIM:{table}"}`:                                           `all rows would share`,
		`name: b, redis: {key: "{op}:{pk}"}`:                                             `cannot hold the operation`,
		`name: b, redis: {key: "{row.a}{row.b}"}`:                                        `needs a separator`,
		`name: b, each: row.a, redis: {key: "{pk}"}`:                                     `needs an {item.field}`,
		`name: b, when: "row.a = 1", kafka: {topic: x}`:                                  `when: Syntax error`,
		`name: b, when: "table", kafka: {topic: x}`:                                      `expected a condition`,
		`name: b, when: "op == 'INSERT'", kafka: {topic: x}`:                             `op is never "INSERT"`,
		`name: b, unless: [b], kafka: {topic: x}`:                                        `those that do are "a"`,
		`name: b, select: {u: item.a}, kafka: {topic: x}`:                                `select.u: undeclared reference to 'item'`,
		`name: b, select: {u: row.a}, drop: [a], kafka: {topic: x}`:                      `excludes add and drop`,
		`name: b, mask: {a: {optional: true}}, kafka: {topic: x}`:                        `exactly one of keep_last and hash_key`,
		`name: b, mask: {a: {keep_last: 4}}, redis: {key: "{row.a}"}`:                    `rows would share keys`,
		`name: b, mask: {a: {keep_last: 4}}, add: {c: "'+' + old.a"}, kafka: {topic: x}`: `could reveal the masked column "a"`,
		`name: b, mask: {a.b: {keep_last: 4}}, add: {c: "[row]"}, kafka: {topic: x}`:     `could reveal`,
		`name: b, mask: {a: {keep_last: 4}}, each: row.a, kafka: {topic: x}`:             `could reveal`,
	} {
		_, err := compile(preamble + "- {name: a, kafka: {topic: x}}\n- {" + route + "}")
		if err == nil || !strings.HasPrefix(err.Error(), "f.yaml:5: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got %v\nwant %s", route, err, want)
		}
	}
}

func TestSetsAreReadOnceForEachFetchAndTable(t *testing.T) {
	b := newBench(t, `- {name: r, tables_from: S, kafka: {topic: out}}`)
	b.redis.sets["S"] = map[string]bool{"u": true}
	for i, step := range []struct {
		fetch         uint64
		table, add    string
		calls, writes int
	}{
		{1, "t", "", 1, 0},
		{1, "t", "t", 1, 0}, // Its rows had left Kafka before the table was added.
		{1, "u", "", 2, 1},
		{2, "t", "", 3, 1},
		{0, "t", "", 4, 1},
		{0, "t", "", 5, 1},
	} {
		b.redis.sets["S"][step.add] = true
		batch := pack([]record{maxwell("d."+step.table, "insert", `{"id":1}`)})
		batch.Fetch = step.fetch
		writes, _, err := b.splitWhole(batch)
		if err != nil || b.redis.calls != step.calls || len(writes.Targets) != step.writes {
			t.Errorf("step %d: %d calls and %v, error %v", i, b.redis.calls, writes, err)
		}
	}
}

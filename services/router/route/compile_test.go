package route

import (
	"fmt"
	"strings"
	"testing"
)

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

package route

import (
	"fmt"
	"strings"
	"testing"
)

func TestShapesCopyBytesAndLeaveOutWhatIsAbsent(t *testing.T) {
	h := newHarness(t, `
- {name: s, select: {p: row.a.p, gone: row.a.gone, twice: row.a.p * 2, at: ts, was: old.n, t: table, k: "'x'"}, kafka: {topic: "s{OP}"}}
- {name: a, add: {n: op, m: row.n}, drop: [id, a.q], kafka: {topic: "a{OP}"}}`)
	h.expect(maxwell("d.t", "update", `{"id":1,"n":2,"a":{"p":1.10,"q":0},"i\u0064":1}`, `{"n":null}`),
		`sU key=1 {"p":1.10,"twice":2.20,"at":1700000000000,"was":null,"t":"t","k":"x"}`, `aU key=1 {"a":{"p":1.10},"n":"update","m":2}`)
}

func TestEachGivesAllOutputsOrNone(t *testing.T) {
	h := newHarness(t, `- {name: e, each: row.a, kafka: {topic: "e{OP}", key: "{item.k}"}}`)
	h.expect(event(`{"a":[{"k":1}, {"k":2}]}`), `eI key=1 {"k":1}`, `eI key=2 {"k":2}`)
	h.expect(event(`{"a":null}`))
	h.expect(event(`{}`))
	h.expect(event(`{"a":[{"k":1},{}]}`), "dead e MISSING_KEY")
	h.expect(event(`{"a":"[]"}`), "dead e EXPRESSION_FAILED")
	h.expect(event(`{"a":[`+strings.Repeat(`{"k":1},`, maxItems)+`{"k":1}]}`), "dead e OUTPUT_LIMIT")

	h = newHarness(t, `- {name: e, each: row.tags, select: {id: row.id}, redis: {key: "T:{pk}:{item}"}}`)
	h.expect(maxwell("d.t", "update", `{"id":1,"tags":["b"]}`, `{"tags":["a"]}`), "DEL T:1:a", `SET T:1:b {"id":1}`)
	h.expect(maxwell("d.t", "delete", `{"id":1,"tags":["b"]}`), "DEL T:1:b")
}

func TestPlaceholderNeverOverwritesAValue(t *testing.T) {
	const placeholder = `"__debezium_unavailable_value"`
	update := postgresUpdate(`{"id":1,"body":` + placeholder + `}`)
	for route, want := range map[string]string{
		`ops: [update]`:                `SET T:1 {"id":1,"body":` + placeholder + `} keep=body`,
		`select: {text: row.body}`:     `SET T:1 {"text":` + placeholder + `} keep=text`,
		`mask: {body: {keep_last: 1}}`: `SET T:1 {"id":1,"body":` + placeholder + `} keep=body`,
		`drop: [body]`:                 `SET T:1 {"id":1}`,
		`add: {n: size(row.body)}`:     `dead r UNAVAILABLE_VALUE`,
		`select: {all: row}`:           `dead r UNAVAILABLE_VALUE`,
		`when: row.body != ""`:         `dead r UNAVAILABLE_VALUE`,
		`key_columns: [body]`:          `dead r UNAVAILABLE_VALUE`,
	} {
		newHarness(t, `- {name: r, redis: {key: "T:{pk}"}, `+route+`}`).expect(update, want)
	}
}

func TestARecordThatMakesTooMuchIsADeadLetter(t *testing.T) {
	var members []string
	for i := range 13 {
		members = append(members, fmt.Sprintf(`m%d: 'row.a.replace("x", row.b)'`, i))
	}
	h := newHarness(t, `- {name: r, select: {`+strings.Join(members, ",")+`}, kafka: {topic: "r{OP}"}}`)
	h.expect(event(`{"a":"`+strings.Repeat("x", 4000)+`","b":"`+strings.Repeat("y", 4000)+`"}`), "dead r OUTPUT_LIMIT")
}

func TestEachElementCostsTheSameInALongRow(t *testing.T) {
	h := newHarness(t, `- {name: r, each: row.items, select: {n: size(row.items)}, kafka: {topic: "r{OP}"}}`)
	input := inputOf([]record{event(`{"items":[` + strings.Repeat(`{},`, 999) + `{}]}`)})
	if allocations := testing.AllocsPerRun(1, func() { _, _, _ = h.splitOneBatch(input) }); allocations > 50_000 {
		t.Errorf("1,000 elements took %v allocations", allocations)
	}
}

func TestTimesAreFormattedAndAgesCountedInTheGivenZone(t *testing.T) {
	h := newHarness(t, `
- name: r
  select:
    at: format_time(row.ts, "%Y-%m-%d %H:%M:%S%z 100%%", "Asia/Shanghai")
    age: age(row.?born, row.ts, "+08:00")
  kafka: {topic: T}`)
	const before, after = `{"at":"2026-03-01 23:59:59+0800 100%"`, `{"at":"2026-03-02 00:00:00+0800 100%"`
	for in, want := range map[string]string{
		`{"ts":1772380799999,"born":"2000-03-02"}`:            before + `,"age":25}`,
		`{"ts":"1772380800000","born":"2000-03-02 00:00:00"}`: after + `,"age":26}`,
		`{"ts":"2026-03-01T16:00:00Z","born":11018}`:          after + `,"age":26}`,
		`{"ts":1772380799999,"born":"2000-02-29"}`:            before + `,"age":26}`,
		`{"ts":1772380800000,"born":"0000-00-00"}`:            after + `,"age":null}`,
		`{"ts":1772380800000,"born":"2030-01-01"}`:            after + `,"age":null}`,
		`{"ts":1772380800000}`:                                after + `}`,
		`{"ts":null,"born":null}`:                             `{"at":null,"age":null}`,
	} {
		h.expect(event(in), "T nokey "+want+" op=insert")
	}
	for _, ts := range []string{`"noon"`, `1772380800000000000`, `1.5`, `{}`} {
		h.expect(event(`{"ts":`+ts+`}`), "dead r EXPRESSION_FAILED")
	}
}

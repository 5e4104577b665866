package route

import (
	"fmt"
	"strings"
	"testing"
)

func TestUnlessTakesWhatOthersLeave(t *testing.T) {
	b := newBench(t, `
- {name: big, when: "row.n > 10", kafka: {topic: "big_{OP}"}}
- {name: rest, unless: [big], kafka: {topic: "rest_{OP}"}}`)
	b.expect(event(`{"n":11}`), `big_I nokey {"n":11}`)
	b.expect(event(`{"n":null}`), `rest_I nokey {"n":null}`)
	b.expect(event(`{}`), "dead big EXPRESSION_FAILED")
	b.expectDetail(`when: "n" is absent`)
	b.expect(canal("INSERT", "null", `[{"n":"9"},{"n":"100"}]`, "null"), `rest_I nokey {"n":"9"}`, `big_I nokey {"n":"100"}`)
}

func TestShapesCopyBytesAndLeaveOutWhatIsAbsent(t *testing.T) {
	b := newBench(t, `
- {name: s, select: {p: row.a.p, gone: row.a.gone, twice: row.a.p * 2, at: ts, was: old.n, t: table, k: "'x'"}, kafka: {topic: "s{OP}"}}
- {name: a, add: {n: op, m: row.n}, drop: [id, a.q], kafka: {topic: "a{OP}"}}`)
	b.expect(maxwell("d.t", "update", `{"id":1,"n":2,"a":{"p":1.10,"q":0},"i\u0064":1}`, `{"n":null}`),
		`sU key=1 {"p":1.10,"twice":2.20,"at":1700000000000,"was":null,"t":"t","k":"x"}`, `aU key=1 {"a":{"p":1.10},"n":"update","m":2}`)
}

func TestEachGivesAllOutputsOrNone(t *testing.T) {
	b := newBench(t, `- {name: e, each: row.a, kafka: {topic: "e{OP}", key: "{item.k}"}}`)
	b.expect(event(`{"a":[{"k":1}, {"k":2}]}`), `eI key=1 {"k":1}`, `eI key=2 {"k":2}`)
	b.expect(event(`{"a":null}`))
	b.expect(event(`{}`))
	b.expect(event(`{"a":[{"k":1},{}]}`), "dead e MISSING_KEY")
	b.expect(event(`{"a":"[]"}`), "dead e EXPRESSION_FAILED")
	b.expect(event(`{"a":[`+strings.Repeat(`{"k":1},`, MaxElements)+`{"k":1}]}`), "dead e OUTPUT_LIMIT")

	b = newBench(t, `- {name: e, each: row.tags, select: {id: row.id}, redis: {key: "T:{pk}:{item}"}}`)
	b.expect(maxwell("d.t", "update", `{"id":1,"tags":["b"]}`, `{"tags":["a"]}`), "DEL T:1:a", `SET T:1:b {"id":1}`)
	b.expect(maxwell("d.t", "delete", `{"id":1,"tags":["b"]}`), "DEL T:1:b")
}

func TestRowThatStopsMatchingIsRemoved(t *testing.T) {
	b := newBench(t, `- {name: r, when: row.on == 1, redis: {key: "T:{pk}"}}`)
	b.expect(maxwell("d.t", "insert", `{"id":1,"on":0}`))
	b.expect(maxwell("d.t", "update", `{"id":1,"on":0}`, `{"on":1}`), "DEL T:1")
	b.expect(maxwell("d.t", "update", `{"id":2,"on":0}`, `{"id":1,"on":1}`), "DEL T:1")
	b.expect(maxwell("d.t", "delete", `{"id":1,"on":null}`), "DEL T:1")
	b.expect(maxwell("d.t", "delete", `{"id":1}`), "DEL T:1")
	b.expect(maxwell("d.t", "update", `{"id":1}`), "dead r EXPRESSION_FAILED")
}

func TestRowThatNeverMatchedRemovesNoOtherRow(t *testing.T) {
	b := newBench(t, `- {name: r, when: row.main, redis: {key: "ADDRESS:{row.user}"}}`)
	b.expect(maxwell("d.t", "update", `{"user":7,"main":0,"city":"b"}`, `{"city":"a"}`))
	b.expect(maxwell("d.t", "delete", `{"user":7,"main":0}`))
	b.expect(maxwell("d.t", "update", `{"user":7,"main":0}`, `{"main":1}`), "DEL ADDRESS:7")
	b.expect(maxwell("d.t", "update", `{"user":8,"main":1}`, `{"user":7,"main":0}`), `SET ADDRESS:8 {"user":8,"main":1}`)
	b.expect(maxwell("d.t", "delete", `{"user":8,"main":1}`), "DEL ADDRESS:8")

	b = newBench(t, `- {name: r, when: row.main, redis: {key: "ADDRESS:{row.user}"}}`)
	b.expect(postgresUpdate(`{"id":1,"user":7,"main":true}`), `SET ADDRESS:7 {"id":1,"user":7,"main":true}`)
	b.expect(postgresUpdate(`{"id":2,"user":7,"main":false}`), "dead r UNAVAILABLE_VALUE")
	b.expectDetail("REPLICA IDENTITY FULL")
}

func TestOneRouteTakesOverAnothersKey(t *testing.T) {
	b := newBench(t, `
- {name: full, when: row.on, redis: {key: "T:{pk}"}}
- {name: stub, unless: [full], select: {id: row.id}, redis: {key: "T:{pk}"}}`)
	b.expect(maxwell("d.t", "update", `{"id":1,"on":true}`), "DEL T:1", `SET T:1 {"id":1,"on":true}`)
	b.expect(maxwell("d.t", "update", `{"id":1,"on":false}`), "DEL T:1", `SET T:1 {"id":1}`)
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
		newBench(t, `- {name: r, redis: {key: "T:{pk}"}, `+route+`}`).expect(update, want)
	}
}

func TestARecordThatMakesTooMuchIsADeadLetter(t *testing.T) {
	var members []string
	for i := range 13 {
		members = append(members, fmt.Sprintf(`m%d: 'row.a.replace("x", row.b)'`, i))
	}
	b := newBench(t, `- {name: r, select: {`+strings.Join(members, ",")+`}, kafka: {topic: "r{OP}"}}`)
	b.expect(event(`{"a":"`+strings.Repeat("x", 4000)+`","b":"`+strings.Repeat("y", 4000)+`"}`), "dead r OUTPUT_LIMIT")
}

func TestEachElementCostsTheSameInALongRow(t *testing.T) {
	b := newBench(t, `- {name: r, each: row.items, select: {n: size(row.items)}, kafka: {topic: "r{OP}"}}`)
	batch := pack([]record{event(`{"items":[` + strings.Repeat(`{},`, 999) + `{}]}`)})
	if allocations := testing.AllocsPerRun(1, func() { _, _, _ = b.splitWhole(batch) }); allocations > 50_000 {
		t.Errorf("1,000 elements took %v allocations", allocations)
	}
}

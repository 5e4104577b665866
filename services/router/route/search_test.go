package route

import (
	"strings"
	"testing"
)

const withSearch = "\nopensearch: {url: 'http://127.0.0.1:9200'}"

func TestADocumentFollowsItsRow(t *testing.T) {
	b := newBench(t, `
- {name: r, when: row.state != "hidden", opensearch: {index: "{table}_{row.shop}"}}`+withSearch)
	const row = `{"id":1,"shop":"N","state":"new"}`
	b.expect(maxwell("d.Orders", "insert", row), "PUT orders_n/1 "+row)
	b.expect(maxwell("d.Orders", "update", row, `{"state":"old"}`), "PUT orders_n/1 "+row)
	b.expect(maxwell("d.Orders", "update", row, `{"id":7}`), "DELETE orders_n/7", "PUT orders_n/1 "+row)
	b.expect(maxwell("d.Orders", "update", row, `{"shop":"S"}`), "DELETE orders_s/1", "PUT orders_n/1 "+row)
	b.expect(maxwell("d.Orders", "update", `{"id":1,"shop":"N","state":"hidden"}`, `{"state":"new"}`), "DELETE orders_n/1")
	b.expect(maxwell("d.Orders", "delete", row), "DELETE orders_n/1")
	b.expect(maxwell("other.orders", "insert", row), "dead r KEY_CONFLICT")
}

func TestARowThatCannotBeADocumentIsADeadLetter(t *testing.T) {
	b := newBench(t, `
- {name: r, from: [json], opensearch: {index: "{row.to}"}}
- {name: toast, from: [pg.t], opensearch: {index: i}}`+withSearch)
	b.expect(event(`{"id":"a b","to":"a,<b>*"}`), `PUT a-u002c-u003cb-u003e-u002a/a b {"id":"a b","to":"a,<b>*"}`)
	b.expect(event(`{"id":1,"to":".security"}`), "dead r ILLEGAL_DOCUMENT")
	b.expect(event(`{"id":"","to":"i"}`), "dead r ILLEGAL_DOCUMENT")
	b.expect(event(`{"id":"`+strings.Repeat("x", 513)+`","to":"i"}`), "dead r ILLEGAL_DOCUMENT")
	b.expect(event(`{"to":"i"}`), "dead r MISSING_KEY")
	b.expect(postgresUpdate(`{"id":1,"text":"__debezium_unavailable_value"}`), "dead toast UNAVAILABLE_VALUE")
}

func TestFirstSeenKeepsItsDocuments(t *testing.T) {
	b := newBench(t, `
- {name: r, first_seen: {key: "{pk}", time: ts, zone: UTC}, opensearch: {index: "i_{date}"}}`+withSearch)
	b.expect(maxwell("d.t", "update", `{"id":1}`, `{"id":7}`), `CREATE i_2023-11-14/1 {"id":1}`)
	b.expect(maxwell("d.t", "delete", `{"id":1}`))
}

func TestTimesAreFormattedAndAgesCountedInTheGivenZone(t *testing.T) {
	b := newBench(t, `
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
		b.expect(event(in), "T nokey "+want+" op=insert")
	}
	for _, ts := range []string{`"noon"`, `1772380800000000000`, `1.5`, `{}`} {
		b.expect(event(`{"ts":`+ts+`}`), "dead r EXPRESSION_FAILED")
	}
}

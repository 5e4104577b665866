package route

import (
	"strings"
	"testing"
)

const withSearch = "\nopensearch: {url: 'http://127.0.0.1:9200'}"

func TestADocumentFollowsItsRow(t *testing.T) {
	h := newHarness(t, `
- {name: r, when: row.state != "hidden", opensearch: {index: "{table}_{row.shop}"}}`+withSearch)
	const row = `{"id":1,"shop":"N","state":"new"}`
	h.expect(maxwell("d.Orders", "insert", row), "PUT orders_n/1 "+row)
	h.expect(maxwell("d.Orders", "update", row, `{"state":"old"}`), "PUT orders_n/1 "+row)
	h.expect(maxwell("d.Orders", "update", row, `{"id":7}`), "DELETE orders_n/7", "PUT orders_n/1 "+row)
	h.expect(maxwell("d.Orders", "update", row, `{"shop":"S"}`), "DELETE orders_s/1", "PUT orders_n/1 "+row)
	h.expect(maxwell("d.Orders", "update", `{"id":1,"shop":"N","state":"hidden"}`, `{"state":"new"}`), "DELETE orders_n/1")
	h.expect(maxwell("d.Orders", "delete", row), "DELETE orders_n/1")
	h.expect(maxwell("other.orders", "insert", row), "dead r KEY_CONFLICT")
}

func TestARowThatCannotBeADocumentIsADeadLetter(t *testing.T) {
	h := newHarness(t, `
- {name: r, from: [json], opensearch: {index: "{row.to}"}}
- {name: toast, from: [pg.t], opensearch: {index: i}}`+withSearch)
	h.expect(event(`{"id":"a b","to":"a,<b>*"}`), `PUT a-u002c-u003cb-u003e-u002a/a b {"id":"a b","to":"a,<b>*"}`)
	h.expect(event(`{"id":1,"to":".security"}`), "dead r ILLEGAL_DOCUMENT")
	h.expect(event(`{"id":"","to":"i"}`), "dead r ILLEGAL_DOCUMENT")
	h.expect(event(`{"id":"`+strings.Repeat("x", 513)+`","to":"i"}`), "dead r ILLEGAL_DOCUMENT")
	h.expect(event(`{"to":"i"}`), "dead r MISSING_KEY")
	h.expect(postgresUpdate(`{"id":1,"text":"__debezium_unavailable_value"}`), "dead toast UNAVAILABLE_VALUE")
}

func TestFirstSeenKeepsItsDocuments(t *testing.T) {
	h := newHarness(t, `
- {name: r, first_seen: {key: "{pk}", time: ts, zone: UTC}, opensearch: {index: "i_{date}"}}`+withSearch)
	h.expect(maxwell("d.t", "update", `{"id":1}`, `{"id":7}`), `CREATE i_2023-11-14/1 {"id":1}`)
	h.expect(maxwell("d.t", "delete", `{"id":1}`))
}

func TestOnlyARouteThatUpdatesOrDeletesHasMutableDocuments(t *testing.T) {
	row := maxwell("d.t", "insert", `{"id":1}`)
	for _, c := range []struct {
		settings string
		in       record
		want     bool
	}{
		{"", row, true},
		{"ops: [insert, delete]", row, true},
		{"ops: [insert, snapshot]", row, false},
		{`first_seen: {key: "{pk}", time: ts, zone: UTC}`, row, false},
		{"", event(`{"id":1}`), false},
	} {
		h := newHarnessWithSearch(t, `- {name: r, opensearch: {index: "i{row.id}"}, `+c.settings+`}`)
		writes, _, err := h.splitOneBatch(inputOf([]record{c.in}))
		if err != nil {
			t.Fatal(err)
		}
		if to := writes.Destinations[0].GetOpensearch(); to == nil || to.Mutable != c.want {
			t.Errorf("%q on %s: got %v", c.settings, c.in.topic, writes.Destinations[0])
		}
	}
}

package route

import (
	"testing"
)

func TestChangedKeyIsRemoved(t *testing.T) {
	h := newHarness(t, `
- {name: pk, redis: {key: "T:{pk}"}, merge: true}
- {name: mail, from: [maxwell], redis: {key: "M:{row.mail}"}}`)
	h.expect(maxwell("d.t", "update", `{"id":2,"mail":"a"}`, `{"id":1}`), "DEL T:1", `SET T:2 {"id":2,"mail":"a"}`, `SET M:a {"id":2,"mail":"a"}`)
	h.expect(maxwell("d.t", "update", `{"id":2,"mail":"b"}`, `{"mail":"a"}`), "DEL M:a", `SET T:2 {"id":2,"mail":"b"}`, `SET M:b {"id":2,"mail":"b"}`)
	h.expect(maxwell("d.t", "update", `{"id":2,"mail":null}`, `{"mail":"b"}`), "DEL M:b", `SET T:2 {"id":2,"mail":null}`, "dead mail MISSING_KEY")
	h.expect(canal("UPDATE", `["a","b"]`, `[{"a":"1","b":"3"},{"a":"1","b":"5"}]`, `[{"b":"2"},{"b":"5"}]`),
		"DEL T:1:2", `SET T:1:3 {"a":"1","b":"3"}`, `SET T:1:5 {"a":"1","b":"5"}`)
}

func TestRowThatStopsMatchingIsRemoved(t *testing.T) {
	h := newHarness(t, `- {name: r, when: row.on == 1, redis: {key: "T:{pk}"}}`)
	h.expect(maxwell("d.t", "insert", `{"id":1,"on":0}`))
	h.expect(maxwell("d.t", "update", `{"id":1,"on":0}`, `{"on":1}`), "DEL T:1")
	h.expect(maxwell("d.t", "update", `{"id":2,"on":0}`, `{"id":1,"on":1}`), "DEL T:1")
	h.expect(maxwell("d.t", "delete", `{"id":1,"on":null}`), "DEL T:1")
	h.expect(maxwell("d.t", "delete", `{"id":1}`), "DEL T:1")
	h.expect(maxwell("d.t", "update", `{"id":1}`), "dead r EXPRESSION_FAILED")
}

func TestRowThatNeverMatchedRemovesNoOtherRow(t *testing.T) {
	h := newHarness(t, `- {name: r, when: row.main, redis: {key: "ADDRESS:{row.user}"}}`)
	h.expect(maxwell("d.t", "update", `{"user":7,"main":0,"city":"b"}`, `{"city":"a"}`))
	h.expect(maxwell("d.t", "delete", `{"user":7,"main":0}`))
	h.expect(maxwell("d.t", "update", `{"user":7,"main":0}`, `{"main":1}`), "DEL ADDRESS:7")
	h.expect(maxwell("d.t", "update", `{"user":8,"main":1}`, `{"user":7,"main":0}`), `SET ADDRESS:8 {"user":8,"main":1}`)
	h.expect(maxwell("d.t", "delete", `{"user":8,"main":1}`), "DEL ADDRESS:8")

	h = newHarness(t, `- {name: r, when: row.main, redis: {key: "ADDRESS:{row.user}"}}`)
	h.expect(postgresUpdate(`{"id":1,"user":7,"main":true}`), `SET ADDRESS:7 {"id":1,"user":7,"main":true}`)
	h.expect(postgresUpdate(`{"id":2,"user":7,"main":false}`), "dead r UNAVAILABLE_VALUE")
	h.expectDetail("REPLICA IDENTITY FULL")
}

func TestOneRouteTakesOverAnothersKey(t *testing.T) {
	h := newHarness(t, `
- {name: full, when: row.on, redis: {key: "T:{pk}"}}
- {name: stub, unless: [full], select: {id: row.id}, redis: {key: "T:{pk}"}}`)
	h.expect(maxwell("d.t", "update", `{"id":1,"on":true}`), "DEL T:1", `SET T:1 {"id":1,"on":true}`)
	h.expect(maxwell("d.t", "update", `{"id":1,"on":false}`), "DEL T:1", `SET T:1 {"id":1}`)
}

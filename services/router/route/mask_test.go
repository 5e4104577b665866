package route

import (
	"fmt"
	"strings"
	"testing"
)

func TestMaskCoversValuesKeysHeadersAndDeadLetters(t *testing.T) {
	h := newHarness(t, `
- name: m
  key_columns: [phone]
  add: {was: old.phone, all: old, copy: row.phone}
  mask: {phone: {keep_last: 2}, kin.name: {keep_last: 0, optional: true}}
  kafka: {topic: "m{OP}", headers: {h: "{row.phone}", kin: "{row.kin}"}}`)
	h.expect(maxwell("d.t", "update", `{"phone":12345,"ph\u006fne":"一二三","kin":[{"name":"bo"},{"name":null}]}`, `{"phone":"67"}`),
		`mU key=***45 {"phone":"***45","ph\u006fne":"*二三","kin":[{"name":"**"},{"name":null}],"was":"**","all":{"phone":"**"},"copy":"***45"} h=***45 kin=[{"name":"**"},{"name":null}]`)
	h.expect(maxwell("d.t", "insert", `{"Phone":"12345"}`), "dead m MASKED_COLUMN_MISSING without the record")
	h.expect(event(`{"phone":"12345"`), "dead  INVALID_MESSAGE without the record")

	// The HMAC is test case 2 of RFC 4231.
	const digest = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
	h = newHarness(t, `- {name: m, select: {who: row.id}, mask: {who: {hash_key: Jefe}}, redis: {key: "T:{pk}"}}`)
	h.expect(event(`{"id":"what do ya want for nothing?"}`), "SET T:"+digest+` {"who":"`+digest+`"}`)
	h.expect(maxwell("d.t", "delete", `{"id":"what do ya want for nothing?"}`), "dead m KEY_CONFLICT without the record")

	h = newHarness(t, `- {name: m, mask: {id: {keep_last: 1}}, redis: {key: "T:{pk}"}}`)
	h.expect(event(`{"id":11}`), "dead m MISSING_KEY without the record")

	h = newHarness(t, `- {name: m, add: {host: "row.mail.split('@')[1]"}, mask: {mail: {keep_last: 0, allow_derived: true}}, kafka: {topic: "m{OP}"}}`)
	h.expect(event(`{"mail":"a@b"}`), `mI nokey {"mail":"***","host":"b"}`)
}

func TestMaskCoversCopiesOfNestedAndLookedUpValues(t *testing.T) {
	const row = `{"id":1,"contact":{"phone":"123"},"contacts":[{"phone":"456"}]}`
	for route, want := range map[string]string{
		`lookup: {u: "U:{pk}"}, select: {tel: u.phone, all: u}, mask: {phone: {keep_last: 1}}, kafka: {topic: "m{OP}"}`:                        `mI key=1 {"tel":"**9","all":{"phone":"**9"}}`,
		`select: {c: row.contact}, mask: {c.phone: {keep_last: 1}}, kafka: {topic: "m{OP}", key: "{row.contact.phone}"}`:                       `mI key=**3 {"c":{"phone":"**3"}}`,
		`select: {r: row}, mask: {r.contact: {keep_last: 0}, r.contacts: {keep_last: 0}}, kafka: {topic: "m{OP}", key: "{row.contact.phone}"}`: "",
		`each: row.contacts, select: {all: row.contacts}, mask: {phone: {keep_last: 1}}, kafka: {topic: "m{OP}", key: "{row.contacts}"}`:       `mI key=[{"phone":"**6"}] {"all":[{"phone":"**6"}]}`,
	} {
		h := newHarness(t, "- {name: m, "+route+"}")
		h.state.rows = map[string]string{"U:1": `{"phone":"789"}`}
		if want != "" {
			h.expect(event(row), want)
		} else if got := fmt.Sprint(h.run(event(row))); strings.Contains(got, "123") || !strings.Contains(got, "key=***") {
			t.Errorf("%s gave %s", route, got)
		}
	}
	_, err := compile(preamble + `- {name: m, lookup: {u: "U:{pk}"}, add: {link: '"tel:" + u.phone'}, mask: {phone: {keep_last: 1}}, kafka: {topic: T}}`)
	if !strings.Contains(fmt.Sprint(err), "could reveal") {
		t.Errorf("a value computed from a looked-up column: %v", err)
	}
}

func TestMaskAndDropReachIntoAJSONColumnSentAsText(t *testing.T) {
	h := newHarness(t, `- {name: m, mask: {kin.name: {keep_last: 0, optional: true}}, drop: [extra.token], kafka: {topic: "m{OP}"}}`)
	for row, want := range map[string]string{
		`{"kin":"[{\"name\": \"bo\", \"n\": 1.10}]","extra":" {\"token\":1,\"a\":2}"}`: `{"kin":"[{\"name\":\"**\",\"n\":1.10}]","extra":"{\"a\":2}"}`,
		`{"kin":"\"{\\\"name\\\":\\\"bo\\\"}\""}`:                                      `{"kin":"\"{\\\"name\\\":\\\"**\\\"}\""}`,
		`{"kin":"{\"age\": 3}","extra":"not [JSON"}`:                                   `{"kin":"{\"age\": 3}","extra":"not [JSON"}`,
	} {
		h.expect(canal("INSERT", "null", "["+row+"]", "null"), "mI nokey "+want)
	}
}

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestRowWhoseMaskOrConditionFailsIsOnlyADeadLetter(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	const cut = `{"id":1,"level":9,"info":"{\"tel\":\"SECRET\",\"n\":\"cut"}`
	env.ProduceValues(source, insert("users", cut), insert("orders", cut),
		insert("users", `{"id":2,"info":"{\"tel\":\"SECRET\"}"}`), insert("users", `{"id":3,"level":1}`))
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes:
  - {name: vip, tables: [users], when: row.level > 3, mask: {info.tel: {keep_last: 0, optional: true}}, kafka: {topic: "{prefix}DWD_VIP"}}
  - {name: rest, tables: [users], unless: [vip], kafka: {topic: "{prefix}DWD_REST"}}
  - {name: orders, tables: [orders], drop: [info.tel], kafka: {topic: "{prefix}DWD_ORDERS"}}`)
	p.StartInOneProcess()
	p.WaitCaughtUp(source)

	expectValues(t, kafkaValues(env, byTopic), map[string][]string{"DWD_REST": {`{"id":3,"level":1}`}})
	var got []string
	for _, l := range deadLetters(t, p) {
		got = append(got, fmt.Sprintf("%d %s %s", l.Offset, l.Route, l.Reason))
		if !l.Omitted || strings.Contains(l.Detail+string(l.Value), "SECRET") {
			t.Errorf("the letter shows its record: %v", l)
		}
	}
	if want := "0 vip INVALID_JSON_TEXT, 1 orders INVALID_JSON_TEXT, 2 vip EXPRESSION_FAILED"; strings.Join(got, ", ") != want {
		t.Errorf("the letters are %q, want %s", got, want)
	}
}

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestFormatsAndNewTopicsMergeIntoOneOutput(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	maxwell, canal, events := env.CreateTopic("maxwell", 1), env.CreateTopic("canal", 1), env.CreateTopic("events", 1)
	p := env.Pipeline(`
sources:
  - {topic: "{prefix}maxwell", format: maxwell}
  - {topic: "{prefix}canal", format: canal}
  - {topic: "{prefix}events", format: json}
  - {topic_pattern: "{prefix}pg-.*", format: debezium}
routes:
  - {name: paid, when: row.status == 1, select: {id: int(row.id), body: row.body}, kafka: {topic: "{prefix}paid"}}
  - {name: posts, tables: [post], redis: {key: "POST:{pk}"}}`)
	p.StartInOneProcess()
	env.ProduceValues(maxwell, `{"database":"a","table":"t","type":"insert","data":{"id":1,"status":1}}`)
	env.ProduceValues(canal, `{"database":"b","table":"t","type":"INSERT","pkNames":["id"],"data":[{"id":"2","status":"1"},{"id":"9","status":"0"}]}`)
	env.ProduceValues(events, `{"id":3,"status":1.0}`)
	p.WaitCaughtUp(maxwell, canal, events)

	late := env.CreateTopic("pg-post", 1)
	change := func(op, after string) *kgo.Record {
		return &kgo.Record{Topic: late, Key: []byte(`{"id":4}`), Value: fmt.Appendf(nil,
			`{"before":null,"after":%s,"source":{"connector":"postgresql","db":"c","schema":"public","table":"post"},"op":%q}`, after, op)}
	}
	env.Produce(change("c", `{"id":4,"status":1,"body":"long"}`), change("u", `{"id":4,"status":2,"body":"__debezium_unavailable_value"}`))
	p.WaitCaughtUp(late)

	if diff := cmp.Diff([]string{`{"id":1}`, `{"id":2}`, `{"id":3}`, `{"id":4,"body":"long"}`}, sortedValues(env.Read(env.Name+"paid"))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if got := env.Redis.Get(t.Context(), "POST:4").Val(); got != `{"id":4,"status":2,"body":"long"}` {
		t.Errorf("after an update without the large column, Redis has %s", got)
	}
}

func TestReloadUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("in", 1)
	version := func(n int) string {
		return fmt.Sprintf(`{sources: [{topic: "{prefix}in", format: json}], routes: [{name: all, add: {v: "%d"}, kafka: {topic: "{prefix}out", partitions: 1}}]}`, n)
	}
	p := env.Pipeline(version(1))
	p.StartInOneProcess()
	router := routerv1.NewRouterClient(p.Service(testbed.Router).Dial())
	sent := 0
	produce := func() {
		values := make([]string, 200)
		for i := range values {
			values[i] = fmt.Sprintf(`{"n":%d}`, sent+i)
		}
		env.ProduceValues(source, values...)
		sent += len(values)
	}
	produce()
	p.WaitCaughtUp(source)
	p.Write(version(2))
	testbed.Eventually(t, "the reload", func() error {
		produce()
		stats, err := router.GetStats(t.Context(), &routerv1.GetStatsRequest{})
		if err == nil && stats.Reload.Generation != 2 {
			err = fmt.Errorf("the state is %v", stats.Reload)
		}
		return err
	})
	produce()
	p.WaitCaughtUp(source)

	out, v := env.Read(env.Name+"out"), 1
	for n, r := range out {
		if n > 0 && strings.HasSuffix(string(r.Value), `"v":2}`) {
			v = 2
		}
		if want := fmt.Sprintf(`{"n":%d,"v":%d}`, n, v); string(r.Value) != want {
			t.Fatalf("got %s, want %s", r.Value, want)
		}
	}
	if len(out) != sent || v != 2 {
		t.Errorf("%d of %d records arrived, the last with version %d", len(out), sent, v)
	}
}

func TestTablesTapAndExplainShowMaskedRows(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("in", 1)
	p := env.Pipeline(`
sources: [{topic: "{prefix}in", format: maxwell}]
routes: [{name: users, tables_from: USERS, mask: {phone: {keep_last: 2}}, kafka: {topic: "{prefix}out", key: "{row.phone}"}}]`)
	p.StartInOneProcess()
	p.Service(testbed.Router).Dial()
	expect := func(code int, want string, args ...string) {
		t.Helper()
		if got := p.RunShunt(args...); got.Code != code || !strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("shunt %q gave %+v, want exit %d and %q", args, got, code, want)
		}
	}
	expect(0, "the set is missing", "tables", "list")
	expect(0, "added 1 table to USERS", "tables", "add", "USERS", "用户")
	expect(0, `"tables":["用户"]`, "tables", "list", "-o", "json")
	expect(1, "the routes are users", "tap", "--route", "nope")

	tap := testbed.NewProcess(t, "tap", testbed.Binary(t), "tap", "--route", "users", "--limit", "1", "-c", p.File)
	tap.Start()
	tap.WaitForLog("tapping")
	const message = `{"database":"d","table":"用户","type":"insert","data":{"phone":"55501"}}`
	env.ProduceValues(source, message)
	output := "kafka " + env.Name + `out key=***01 op:insert {"phone":"***01"}`
	if tap.Wait() != 0 || !strings.Contains(tap.Log(), source+"/0/0  "+output) {
		t.Errorf("the tap showed %s", tap.Log())
	}
	expect(0, output, "explain", "--at", source+"/0/0")
	expect(1, "its next will be 1", "explain", "--at", source+"/0/5")
	expect(1, "does not exist", "explain", "--at", source+"/3/0")
	expect(2, "expected TOPIC/PARTITION/OFFSET", "explain", "--at", source)
	expect(0, "removed 1 table", "tables", "remove", "USERS", "用户")
	expect(0, "is not in the set USERS", "explain", "--message", message)
	expect(0, output, "explain", "--message", message, "--set", "USERS=用户")
}

func TestDeadLettersHoldNoMaskedColumn(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("pg", 1)
	p := env.Pipeline(`
sources: [{topic: "{prefix}pg", format: debezium}]
routes: [{name: users, key_columns: [id], mask: {phone: {keep_last: 0}}, redis: {key: "U:{pk}"}}]`)
	p.StartInOneProcess()
	// The router refuses the first record, which has no key. The publisher refuses the second
	// record, because Redis has no row that could supply its missing column.
	for _, member := range []string{`"id":null`, `"id":1,"body":"__debezium_unavailable_value"`} {
		env.ProduceValues(source, `{"after":{"phone":"55501",`+member+`},"source":{"connector":"postgresql","db":"d","schema":"s","table":"t"},"op":"u"}`)
	}
	p.WaitCaughtUp(source)
	if dead := deadLetters(t, p); len(dead) != 2 || !dead[0].Omitted || !dead[1].Omitted || len(dead[0].Value)+len(dead[1].Value) > 0 {
		t.Errorf("the dead letters are %+v", dead)
	}
}

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestBadRecordIsOneDeadLetterAndItsPartitionGoesOn(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("t", 250)
	cases := []struct{ value, reason, route, cause string }{
		{`{"database":"shop","table":"good","type":"insert","data":{"id":`, "INVALID_MESSAGE", "", "JSON"},
		{insert("good", "{\"id\":1,\"note\":\"secret\xff\"}"), "INVALID_MESSAGE", "", "UTF-8"},
		{insert("good", `{"id":1,"a":`+strings.Repeat("[", 100_000)+strings.Repeat("]", 100_000)+`}`), "INVALID_MESSAGE", "", "128"},
		{insert("user_info", `{"name":"secret"}`), "MISSING_KEY", "dimensions", "key"},
		{insert("small", `{"id":1,"note":"`+strings.Repeat("secret", 1000)+`"}`), "OUTPUT_TOO_LARGE", "facts", "max.message.bytes"},
		{insert(long, `{"id":1}`), "ILLEGAL_TOPIC", "facts", "249"},
	}
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	env.CreateTopic("DWD_SMALL_I", 1, "max.message.bytes=2000")
	must(t, env.Redis.SAdd(t.Context(), "FACT:TABLES", "good", "small", long).Err())
	must(t, env.Redis.SAdd(t.Context(), "DIM:TABLES", "user_info").Err())
	var good []string
	for i, c := range cases {
		good = append(good, fmt.Sprintf(`{"id":%d}`, i))
		env.ProduceValues(source, c.value, insert("good", good[i]))
	}
	p := env.Pipeline(shopPipeline)
	p.Start()
	p.WaitCaughtUp(source)

	expectValues(t, kafkaValues(env, byTopic), map[string][]string{"DWD_GOOD_I": good})
	expectValues(t, redisValues(t, env), nil)
	dead := deadLetters(t, p)
	if len(dead) != len(cases) {
		t.Errorf("%d dead letters, want %d", len(dead), len(cases))
	}
	seen := map[int64]bool{}
	for _, l := range dead {
		c := cases[l.Offset/2]
		if seen[l.Offset] || l.Reason != c.reason || l.Route != c.route || !strings.Contains(l.Detail, c.cause) ||
			strings.Contains(l.Detail, "secret") || l.Source.Topic != source || string(l.Value) != c.value {
			t.Errorf("offset %d: %s by route %q (%s) with %.50q; want %s by %q, naming %q", l.Offset, l.Reason, l.Route, l.Detail, l.Value, c.reason, c.route, c.cause)
		}
		seen[l.Offset] = true
	}
	for _, replica := range p.Replicas() {
		if strings.Contains(replica.Log(), "secret") {
			t.Errorf("%s logged a row", replica.Name)
		}
	}
}

func TestDeadLetterTooLargeForItsTopicKeepsThePosition(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1, "max.message.bytes=4000000")
	huge := &kgo.Record{Topic: source, Value: []byte(insert("good", `{"id":1,"note":"`+strings.Repeat("x", 2<<20)+`"}`))}
	must(t, env.Client(kgo.ProducerBatchMaxBytes(4<<20)).ProduceSync(t.Context(), huge).FirstErr())
	env.ProduceValues(source, insert("good", `{"id":2}`))
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: all, kafka: {topic: "{prefix}DWD"}}]`)
	p.Start()
	p.WaitCaughtUp(source)

	expectValues(t, kafkaValues(env, byTopic), map[string][]string{"DWD": {`{"id":2}`}})
	if dead := deadLetters(t, p); len(dead) != 1 || dead[0].Reason != "OUTPUT_TOO_LARGE" || !dead[0].Omitted || dead[0].Offset != 0 || dead[0].Source.Topic != source {
		t.Errorf("got %.200v", dead)
	}
}

func TestEveryTableNameGetsATopicOfItsOwn(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	want := map[string][]string{}
	for table, topic := range map[string]string{
		"商品": "DWD_-u5546-u54C1", "订单": "DWD_-u8BA2-u5355", "-u5546-u54C1": "DWD_-u002Du5546-u002Du54C1",
		"a b": "DWD_a-u0020b", "a_b": "DWD_a_b",
	} {
		want[topic] = []string{fmt.Sprintf(`{"id":%q}`, table)}
		env.ProduceValues(source, insert(table, want[topic][0]))
	}
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: all, kafka: {topic: "{prefix}DWD_{table}"}}]`)
	p.Start()
	p.WaitCaughtUp(source)
	expectValues(t, kafkaValues(env, byTopic), want)
}

func TestWrongPipelineFileNamesItsLineAndExitsWith2(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	// Each file names the test's own servers, in case shunt accepts the file by mistake.
	head := fmt.Sprintf("pipeline: %s\nkafka: {brokers: [%q]}\nredis: {url: %q}\n", env.Name, env.Brokers[0], env.RedisURL)
	const sources = "sources: [{topic: in, format: maxwell}]\n"
	for _, c := range []struct{ body, line, expected string }{
		{sources + "rootes: []\n", ":5:", "expected one of pipeline, "},
		{"sources:\n  - topic: in\n    format: maxwel\n", ":6:", "expected one of maxwell, "},
		{sources + "routes:\n  - name: a\n    kafka: {topic: \"{TABEL}\"}\n", ":7:", "{TABLE}"},
		{sources + "routes:\n  - name: a\n    ops: [upsert]\n    kafka: {topic: out}\n", ":7:", "insert"},
		{sources + "routes: a: b\n", ":5:", "not valid YAML"},
	} {
		file := writeFile(t, head+c.body)
		for _, command := range append([]string{"run"}, testbed.Services...) {
			got := testbed.RunShunt(t, command, "-c", file)
			if got.Code != 2 || !strings.Contains(got.Stderr, file+c.line) || !strings.Contains(got.Stderr, c.expected) {
				t.Errorf("shunt %s on %q: exit %d, %s", command, c.body, got.Code, got.Stderr)
			}
		}
	}
}

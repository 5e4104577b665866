package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func canalInsert(table string, rows ...string) string {
	return fmt.Sprintf(`{"database":"shop","table":%q,"type":"INSERT","es":1,"pkNames":["id"],"data":[%s]}`, table, strings.Join(rows, ","))
}

func TestReplayDeliversWhatALetterLeftOutAndOnlyOnce(t *testing.T) {
	m := newMisconfiguredRun(t, `
sources: [{topic: "{prefix}ODS", format: canal}]
routes:
  - {name: sound, tables: [orders], kafka: {topic: "{prefix}DWD_SOUND"}}
  - {name: strict, tables: [orders], `+mistake+`kafka: {topic: "{prefix}DWD_STRICT", headers: {id: "{row.id}"}}}
  - {name: masked, tables: [users], `+mistake+`mask: {phone: {keep_last: 2}}, kafka: {topic: "{prefix}DWD_MASKED"}}`)
	rows := []string{`{"id":1,"ok":1}`, `{"id":2}`, `{"id":3,"ok":1}`, `{"id":4}`}
	m.env.ProduceValues(m.source, canalInsert("orders", rows...), canalInsert("users", `{"id":1,"phone":"55501234"}`), `{"broken`)
	m.start()

	expectOutput(t, m.RunShunt("dead", "list"), 0, m.source+"/0/0 strict EXPRESSION_FAILED", m.source+"/0/1 masked", m.source+"/0/2 - INVALID_MESSAGE")
	expectOutput(t, m.RunShunt("dead", "list", "--limit", "1"), 0, "INVALID_MESSAGE", "there are older letters")
	expectOutput(t, m.RunShunt("dead", "show", "0"), 0, "route strict", "value "+canalInsert("orders", rows...))
	if got := m.RunShunt("dead", "show", "1", "-o", "json"); !strings.Contains(got.Stdout, `"omitted":true`) || strings.Contains(got.Stdout, "55501234") {
		t.Errorf("the masked table's letter is %s%s", got.Stdout, got.Stderr)
	}
	expectOutput(t, m.RunShunt("dead", "show", "99"), 1, "no dead letter 99")
	expectOutput(t, m.RunShunt("dead", "replay", "0", "99"), 1, "no dead letter 99")
	expectOutput(t, m.RunShunt("dead", "replay", "first"), 2, "not the id")
	expectOutput(t, m.RunShunt("dead", "replay"), 2, "--all")
	expectOutput(t, m.RunShunt("dead", "replay", "--route", "strict"), 1, "0 EXPRESSION_FAILED", "1 letter failed again")

	m.fixMistake()
	expectOutput(t, m.RunShunt("dead", "replay", "0"), 0, "Replayed 1 letter: wrote 2 outputs")
	expectOutput(t, m.RunShunt("dead", "replay", "0"), 0, "Nothing to replay")
	expectOutput(t, m.RunShunt("dead", "replay", "--all"), 1, "Replayed 1 letter: wrote 1 output", "2 INVALID_MESSAGE")
	expectOutput(t, m.RunShunt("dead", "list", "--route", "strict"), 0, "No dead letters")
	expectOutput(t, m.RunShunt("dead", "list", "--route", "strict", "--replayed"), 0, "EXPRESSION_FAILED (replayed)")
	expectValues(t, kafkaValues(m.env, byTopic), map[string][]string{
		"DWD_SOUND": rows, "DWD_STRICT": {rows[0], rows[2], rows[1], rows[3]}, "DWD_MASKED": {`{"id":1,"phone":"******34"}`},
	})
	if last := m.env.Read(m.env.Name + "DWD_STRICT")[3]; string(last.Key) != "4" || testbed.Header(last, "id") != "4" || testbed.Header(last, "op") != "insert" {
		t.Errorf("a replayed record has key %q and headers %q", last.Key, last.Headers)
	}
}

func TestConcurrentAndPagedReplaysDeliverEachLetterOnceAndInOrder(t *testing.T) {
	m := newMisconfiguredRun(t, `
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: r, `+mistake+`kafka: {topic: "{prefix}DWD", partitions: 1}}]`)
	var rows, messages []string
	for i := range 300 {
		rows = append(rows, fmt.Sprintf(`{"id":%d}`, i))
		messages = append(messages, insert("t", rows[i]))
	}
	m.env.ProduceValues(m.source, messages...)
	m.start()
	if listed := strings.Count(m.RunShunt("dead", "list", "--limit", "0").Stdout, "EXPRESSION_FAILED"); listed != len(rows) {
		t.Errorf("listed %d letters", listed)
	}
	m.fixMistake()

	var replays sync.WaitGroup
	for range 3 { // Concurrent replays fence each other, so any of them may fail.
		replays.Go(func() {
			_, _ = m.router.ReplayDeadLetters(t.Context(), &routerv1.ReplayDeadLettersRequest{All: true, PageSize: 20})
		})
	}
	replays.Wait()
	request, pages := &routerv1.ReplayDeadLettersRequest{All: true, PageSize: 120}, 0
	for more := true; more; more = request.PageToken != "" {
		page, err := m.router.ReplayDeadLetters(t.Context(), request)
		must(t, err)
		request.PageToken, pages = page.NextPageToken, pages+1
	}
	if pages < 2 {
		t.Errorf("it took %d pages", pages)
	}
	expectValues(t, kafkaValues(m.env, byTopic), map[string][]string{"DWD": rows})
}

// replayLeavesNewerRowsAlone is a part of TestOpenSearch.
func replayLeavesNewerRowsAlone(t *testing.T, search *testbed.Search) {
	env := testbed.New(t)
	text := searchPipeline(search, "maxwell", ", "+mistake+`redis: {key: "DIM:T:{pk}"}`)
	m := &misconfiguredRun{Pipeline: env.Pipeline(text), t: t, env: env, source: env.CreateTopic("ODS", 2), text: text}
	deletion := strings.Replace(insert("t", `{"id":3,"ok":1}`), "insert", "delete", 1)
	env.ProduceValues(m.source,
		insert("t", `{"id":1}`), insert("t", `{"id":1,"ok":1}`), // trimmed away, along with the later change
		insert("t", `{"id":2}`), insert("t", `{"id":2,"ok":1}`), // changed since
		insert("t", `{"id":3}`), deletion, // deleted since
		insert("t", `{"id":4,"ok":1}`), insert("t", `{"id":4,"v":"newer"}`), // the letter is the newer
		insert("t", `{"id":5,"v":"older"}`), insert("t", `{"id":5,"v":"newer"}`), // two letters
		insert("t", `{"id":6}`)) // changed since, in another partition
	env.Produce(&kgo.Record{Topic: m.source, Partition: 1, Value: []byte(insert("t", `{"id":6,"ok":1}`))})
	m.start()
	trim := kadm.Offsets{}
	trim.AddOffset(m.source, 0, 2, -1)
	trimmed, err := env.Admin.DeleteRecords(t.Context(), trim)
	must(t, err)
	must(t, trimmed.Error())
	m.fixMistake()

	listed, err := m.router.ListDeadLetters(t.Context(), &routerv1.ListDeadLettersRequest{})
	must(t, err)
	// Replay the newer of row 5's two letters first.
	expectOutput(t, m.RunShunt("dead", "replay", listed.Letters[1].Id), 0, "wrote 2 outputs")
	expectOutput(t, m.RunShunt("dead", "replay", "--all"), 1, "Replayed 5 letters: wrote 2 outputs, and left out 8", "SOURCE_GONE")
	rows, documents := map[string][]string{}, map[string]string{}
	for id, rest := range map[int]string{1: `"ok":1`, 2: `"ok":1`, 4: `"v":"newer"`, 5: `"v":"newer"`, 6: `"ok":1`} {
		row := fmt.Sprintf(`{"id":%d,%s}`, id, rest)
		rows[fmt.Sprint("DIM:T:", id)], documents[fmt.Sprint("t/", id)] = []string{row}, row
	}
	expectValues(t, redisValues(t, env), rows)
	expectDocuments(t, search, env.Name, documents)

	documents["t/5"] = `{"id":5,"v":"after the replay"}`
	env.ProduceValues(m.source, insert("t", documents["t/5"]))
	expectDocuments(t, search, env.Name, documents)
}

func TestReplayOfRefusedOutputsSkipsThoseThatKafkaTook(t *testing.T) {
	m := newMisconfiguredRun(t, `
sources: [{topic: "{prefix}ODS", format: canal}]
routes: [{name: r, `+mistake+`each: row.items, kafka: {topic: "{prefix}DWD"}}]`)
	out := m.env.CreateTopic("DWD", 1, "max.message.bytes=2000")
	large := func(letter string) string { return `"` + strings.Repeat(letter, 3000) + `"` }
	m.env.ProduceValues(m.source, canalInsert("t", `{"id":1,"items":[0]}`, `{"id":2,"ok":1,"items":[1,`+large("a")+`,2,`+large("b")+`]}`))
	m.start()
	if dead := deadLetters(t, m.Pipeline); len(dead) != 2 {
		t.Fatalf("want a letter from the route and one from Kafka, got %.100v", dead)
	}
	m.fixMistake()
	expectOutput(t, m.RunShunt("dead", "replay", "--all"), 1, "wrote 1 output", "OUTPUT_TOO_LARGE")

	_, err := m.env.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("100000")}}, out)
	must(t, err)
	testbed.Eventually(t, "a replay under the new limit", func() error {
		if got := m.RunShunt("dead", "replay", "--reason", "OUTPUT_TOO_LARGE"); got.Code != 0 {
			return fmt.Errorf("%s%s", got.Stdout, got.Stderr)
		}
		return nil
	})
	expectValues(t, kafkaValues(m.env, byTopic), map[string][]string{"DWD": {"1", "2", "0", large("a"), large("b")}})
}

func TestReplayTakesNoFirstSeenKeyThatIsHeld(t *testing.T) {
	m := newMisconfiguredRun(t, `
sources: [{topic: "{prefix}ODS", format: json}]
routes: [{name: r, `+mistake+`first_seen: {key: "{row.mid}", time: row.ts, zone: UTC}, kafka: {topic: "{prefix}DWD", partitions: 1}}]`)
	event := func(members string) string { return `{"ts":1767225600000,` + members + `}` }
	m.env.ProduceValues(m.source, event(`"mid":"a"`), event(`"mid":"a","ok":1`), event(`"mid":"b"`))
	m.start()
	m.fixMistake()
	expectOutput(t, m.RunShunt("dead", "replay", "--all"), 0, "Replayed 2 letters: wrote 1 output")
	m.env.ProduceValues(m.source, event(`"mid":"b","ok":1`))
	m.WaitCaughtUp(m.source)
	expectValues(t, kafkaValues(m.env, byTopic), map[string][]string{"DWD": {event(`"mid":"a","ok":1`), event(`"mid":"b"`)}})

	_, err := streamCaller(m.router.Send)(t, &routerv1.SendRequest{Records: []*routerv1.Record{{Value: event(`"mid":"c"`)}}})
	if status.Code(err) != codes.FailedPrecondition {
		t.Errorf("another service's record reached first_seen: %v", err)
	}
}

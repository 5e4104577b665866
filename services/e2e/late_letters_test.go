package e2e

import (
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// withDimension returns a pipeline with a route to Kafka, followed by the routes in settings.
func withDimension(settings string) string {
	return `
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes:
  - {name: facts, kafka: {topic: "{prefix}DWD"}}
` + settings
}

func awaitLetters(t *testing.T, p *testbed.Pipeline, want ...string) {
	t.Helper()
	testbed.Eventually(t, "the dead letters", func() error {
		var got []string
		for _, l := range deadLetters(t, p) {
			got = append(got, fmt.Sprint(l.Offset, " ", l.Route, " ", l.OnlySinks))
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("they are %q, want %q", got, want)
		}
		return nil
	})
}

func TestRowsThatFailInASeekOfRedisGetOneLetterEach(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source, p := env.CreateTopic("ODS", 1), env.Pipeline(withDimension(""))
	env.ProduceValues(source, insert("t", `{"id":1,"code":"a"}`), insert("t", `{"id":2}`), "unreadable")
	run := p.StartInOneProcess()
	p.WaitCaughtUp(source)

	const route = `  - {name: added, redis: {key: "DIM:T:{row.code}"}, kafka: {topic: "{prefix}DWD_ADDED"}}`
	p.Write(withDimension(route))
	run.WaitForLog("routes reloaded")
	seek := func() {
		expectOutput(t, p.RunShunt("offsets", "seek", "--to", "earliest", "--sinks", "redis", "--yes", "--wait"), 0, "100%")
	}
	want := []string{"2  []", "1 added [redis]"}
	seek()
	awaitLetters(t, p, want...)

	// Reading the records yet again adds no letter.
	seek()
	wipeRedis(t, env)
	p.WaitCaughtUp(source)
	awaitLetters(t, p, want...)

	// The replay writes only to Redis, because the seek moved only Redis.
	p.Write(withDimension(strings.Replace(route, "{row.code}", "{pk}", 1)))
	run.WaitForLog("generation=3")
	expectOutput(t, p.RunShunt("dead", "replay", "--route", "added"), 0, "wrote 1 output")
	awaitRows(t, env, map[string]string{"DIM:T:a": `{"id":1,"code":"a"}`, "DIM:T:2": `{"id":2}`})
	if facts := kafkaValues(env, byTopic); len(facts["DWD"]) != 2 || len(facts["DWD_ADDED"]) > 0 {
		t.Errorf("the facts are %v", facts)
	}

	// The row fails again. Its first letter was replayed, so the row gets a new letter.
	p.Write(withDimension(route))
	run.WaitForLog("generation=4")
	seek()
	awaitLetters(t, p, append(want, "1 added [redis]")...)
}

func TestARowWhoseLetterWasNeverCommittedIsNotLostWhenItsRouteIsFixed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ key, want string }{"fixed": {"{pk}", "1 rows [redis]"}, "not fixed": {"{row.code}", "1 rows []"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env, search := testbed.New(t), &testbed.FakeSearch{}
			server := httptest.NewServer(search)
			t.Cleanup(server.Close)
			// The broker refuses a topic with more replicas than brokers, so no transaction commits.
			text := func(key string, replicas int) string {
				return fmt.Sprintf("opensearch: {url: %q}", server.URL) + withDimension(fmt.Sprintf(`
  - {name: rows, merge: true, redis: {key: "DIM:T:%[1]s"}}
  - {name: documents, tables: [t], opensearch: {index: t, id: "%[1]s"}}
  - {name: blocked, kafka: {topic: "{prefix}BLOCKED", replicas: %[2]d}}`, key, replicas))
			}
			source, p := env.CreateTopic("ODS", 1), env.Pipeline(text("{row.code}", 9))
			env.ProduceValues(source, insert("u", `{"id":1,"code":"a"}`), insert("t", `{"id":2}`), insert("t", `{"id":3,"code":"3"}`))
			run := p.StartInOneProcess()
			run.WaitForLog("INVALID_REPLICATION_FACTOR")
			awaitRows(t, env, map[string]string{"DIM:T:a": `{"id":1,"code":"a"}`, "DIM:T:3": `{"id":3,"code":"3"}`})
			run.Kill()

			p.Write(text(c.key, 1))
			run.Start()
			p.WaitCaughtUp(source)
			if name != "fixed" {
				awaitLetters(t, p, c.want, "1 documents []")
				return
			}
			awaitLetters(t, p, c.want)
			expectOutput(t, p.RunShunt("dead", "replay", "--all"), 0, "wrote 1 output")
			row, documents := env.Redis.Get(t.Context(), "DIM:T:2").Val(), search.Documents("t")
			if facts := len(env.Read(env.Name + "DWD")); row != `{"id":2}` || documents["t/2"] != row || facts != 3 {
				t.Errorf("the row is %q, the documents are %v, and there are %d facts", row, documents, facts)
			}
			testbed.Eventually(t, "the outbox to empty", func() error {
				if left := env.Redis.Keys(t.Context(), "shunt:outbox:*").Val(); len(left) > 0 {
					return fmt.Errorf("%v are left", left)
				}
				return nil
			})
		})
	}
}

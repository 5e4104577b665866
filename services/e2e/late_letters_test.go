package e2e

import (
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// withDimension is a pipeline whose second route has further settings.
func withDimension(settings string) string {
	return `
sources: [{topic: "{bed}ODS", format: maxwell}]
routes:
  - {name: facts, kafka: {topic: "{bed}DWD"}}
` + settings
}

func awaitLetters(t *testing.T, p *testbed.Pipeline, want ...string) {
	t.Helper()
	testbed.Eventually(t, "the dead letters", func() error {
		var got []string
		for _, l := range letters(t, p) {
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
	bed := testbed.New(t)
	source, p := bed.CreateTopic("ODS", 1), bed.Pipeline(withDimension(""))
	bed.ProduceValues(source, insert("t", `{"id":1,"code":"a"}`), insert("t", `{"id":2}`), "unreadable")
	run := p.StartAsOne()
	p.WaitCaughtUp(source)

	const route = `  - {name: added, redis: {key: "DIM:T:{row.code}"}, kafka: {topic: "{bed}DWD_ADDED"}}`
	p.Write(withDimension(route))
	run.WaitForLog("routes reloaded")
	seek := func() {
		shows(t, p.Shunt("offsets", "seek", "--to", "earliest", "--sinks", "redis", "--yes", "--wait"), 0, "100%")
	}
	want := []string{"2  []", "1 added [redis]"}
	seek()
	awaitLetters(t, p, want...)

	// Reading the records yet again adds no letter.
	seek()
	wipe(t, bed)
	p.WaitCaughtUp(source)
	awaitLetters(t, p, want...)

	// The replay is for Redis alone, as the seek was.
	p.Write(withDimension(strings.Replace(route, "{row.code}", "{pk}", 1)))
	run.WaitForLog("generation=3")
	shows(t, p.Shunt("dead", "replay", "--route", "added"), 0, "wrote 1 output")
	awaitRows(t, bed, map[string]string{"DIM:T:a": `{"id":1,"code":"a"}`, "DIM:T:2": `{"id":2}`})
	if facts := kafkaValues(bed, byTopic); len(facts["DWD"]) != 2 || len(facts["DWD_ADDED"]) > 0 {
		t.Errorf("the facts are %v", facts)
	}

	// The row fails again, and its first letter is closed.
	p.Write(withDimension(route))
	run.WaitForLog("generation=4")
	seek()
	awaitLetters(t, p, append(want, "1 added [redis]")...)
}

func TestARowWhoseLetterWasNeverCommittedIsNotLostByAMend(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ key, want string }{"mended": {"{pk}", "1 rows [redis]"}, "not mended": {"{row.code}", "1 rows []"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed, search := testbed.New(t), &testbed.FakeSearch{}
			server := httptest.NewServer(search)
			t.Cleanup(server.Close)
			// The broker refuses a topic with more replicas than brokers, so no transaction commits.
			text := func(key string, replicas int) string {
				return fmt.Sprintf("opensearch: {url: %q}", server.URL) + withDimension(fmt.Sprintf(`
  - {name: rows, merge: true, redis: {key: "DIM:T:%[1]s"}}
  - {name: documents, tables: [t], opensearch: {index: t, id: "%[1]s"}}
  - {name: blocked, kafka: {topic: "{bed}BLOCKED", replicas: %[2]d}}`, key, replicas))
			}
			source, p := bed.CreateTopic("ODS", 1), bed.Pipeline(text("{row.code}", 9))
			bed.ProduceValues(source, insert("u", `{"id":1,"code":"a"}`), insert("t", `{"id":2}`), insert("t", `{"id":3,"code":"3"}`))
			run := p.StartAsOne()
			run.WaitForLog("INVALID_REPLICATION_FACTOR")
			awaitRows(t, bed, map[string]string{"DIM:T:a": `{"id":1,"code":"a"}`, "DIM:T:3": `{"id":3,"code":"3"}`})
			run.Kill()

			p.Write(text(c.key, 1))
			run.Start()
			p.WaitCaughtUp(source)
			if name != "mended" {
				awaitLetters(t, p, c.want, "1 documents []")
				return
			}
			awaitLetters(t, p, c.want)
			shows(t, p.Shunt("dead", "replay", "--all"), 0, "wrote 1 output")
			row, documents := bed.Redis.Get(t.Context(), "DIM:T:2").Val(), search.Documents("t")
			if facts := len(bed.Read(bed.Name + "DWD")); row != `{"id":2}` || documents["t/2"] != row || facts != 3 {
				t.Errorf("the row is %q, the documents are %v, and there are %d facts", row, documents, facts)
			}
			testbed.Eventually(t, "the outbox to empty", func() error {
				if left := bed.Redis.Keys(t.Context(), "shunt:outbox:*").Val(); len(left) > 0 {
					return fmt.Errorf("%v are left", left)
				}
				return nil
			})
		})
	}
}

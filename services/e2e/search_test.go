package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// The subtests share one server, because a real OpenSearch is slow to start. The last subtest kills the server.
func TestOpenSearch(t *testing.T) {
	t.Parallel()
	search := testbed.NewSearch(t, "http.max_content_length=256kb")
	t.Run("DocumentsFollowTheirRows", func(t *testing.T) { documentsFollowTheirRows(t, search) })
	t.Run("BadDocumentsAreDeadLettersAndBadIndexesHold", func(t *testing.T) { badDocumentsAreDeadLettersAndBadIndexesHold(t, search) })
	t.Run("RolloverAliasHoldsOnlyRoutesThatUpdate", func(t *testing.T) { rolloverAliasHoldsOnlyRoutesThatUpdate(t, search) })
	t.Run("DocumentsThatAnIngestPipelineFailsOnAreDeadLetters", func(t *testing.T) { documentsThatAnIngestPipelineFailsOnAreDeadLetters(t, search) })
	t.Run("ReplayLeavesNewerRowsAlone", func(t *testing.T) { replayLeavesNewerRowsAlone(t, search) })
	t.Run("AnotherServicesWritesAreMadeAndAcked", func(t *testing.T) { anotherServicesWritesAreMadeAndAcked(t, search) })
	t.Run("DocumentsEndInTheOrderOfTime", func(t *testing.T) { documentsEndInTheOrderOfTime(t, search) })
	t.Run("ADocumentKeepsItsLatestChangeThroughAWipe", func(t *testing.T) { aDocumentKeepsItsLatestChangeThroughAWipe(t, search) })
	t.Run("DailyActiveUsersAreExactThroughKills", func(t *testing.T) { dailyActiveUsersAreExactThroughKills(t, search) })
}

func searchPipeline(search *testbed.Search, format, route string) string {
	return fmt.Sprintf(`
opensearch: {url: %q}
sources: [{topic: "{prefix}ODS", format: %s}]
routes: [{name: r, opensearch: {index: "{prefix}{table}"}%s}]`, search.URL, format, route)
}

func expectDocuments(t *testing.T, search *testbed.Search, prefix string, want map[string]string) {
	t.Helper()
	testbed.Eventually(t, "the documents", func() error {
		got := map[string]string{}
		for name, source := range search.Documents(t, prefix) {
			got[strings.TrimPrefix(name, prefix)] = source
		}
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("(-want +got)\n%.2000s", diff)
		}
		return nil
	})
}

func documentsFollowTheirRows(t *testing.T, search *testbed.Search) {
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 2)
	p := env.Pipeline(searchPipeline(search, "canal", ""))
	shunt := p.StartInOneProcess()
	// The messages' own clock runs backwards. The Kafka timestamps run forwards, and they decide
	// the order across partitions.
	clock := 1000
	written := time.Now().Add(-time.Minute)
	send := func(partition int32, kind, rows, old string) {
		clock, written = clock-1, written.Add(2*time.Second)
		env.Produce(&kgo.Record{Topic: source, Partition: partition, Timestamp: written, Value: fmt.Appendf(nil,
			`{"database":"d","table":"T","type":%q,"es":%d,"pkNames":["id"],"data":[%s],"old":%s}`, kind, clock, rows, old)})
	}
	const odd = `{"id":"\"}}\n/?#","v":"odd"}`
	send(0, "INSERT", `{"id":"a","v":"0"},{"id":"b","v":"0"},{"id":"c","v":"0"},`+odd, "null")
	send(0, "UPDATE", `{"id":"a","v":"1"},{"id":"a","v":"2"},{"id":"d","v":"0"}`, `[{"v":"0"},{"v":"1"},{"id":"b"}]`)
	send(0, "DELETE", `{"id":"c","v":"0"}`, "null")
	p.WaitCaughtUp(source)
	want := map[string]string{"t/a": `{"id":"a","v":"2"}`, "t/d": `{"id":"d","v":"0"}`, "t/\"}}\n/?#": odd}
	expectDocuments(t, search, env.Name, want)

	// The row moves to a partition with lower offsets.
	want["t/a"] = `{"id":"a","v":"3"}`
	send(1, "UPDATE", want["t/a"], `[{"v":"2"}]`)
	expectDocuments(t, search, env.Name, want)

	shunt.Stop()
	p.Write(searchPipeline(search, "canal", ", select: {w: row.v}"))
	shunt.Start()
	shunt.WaitForLog("assigned")
	expectOutput(t, p.RunShunt("offsets", "seek", "--to", "earliest", "--sinks", "opensearch", "--yes"), 0)
	expectDocuments(t, search, env.Name, map[string]string{"t/a": `{"w":"3"}`, "t/d": `{"w":"0"}`, "t/\"}}\n/?#": `{"w":"odd"}`})
}

func badDocumentsAreDeadLettersAndBadIndexesHold(t *testing.T, search *testbed.Search) {
	testbed.NeedReal(t)
	env := testbed.New(t)
	source, index := env.CreateTopic("ODS", 1), "/"+env.Name+"t"
	search.Call(t, http.MethodPut, index, `{"mappings":{"properties":{"n":{"type":"long"}}}}`)
	p := env.Pipeline(searchPipeline(search, "maxwell", ""))
	want := map[string]string{"t/1": `{"id":1,"n":1}`, "t/4": `{"id":4,"n":4}`}
	bad, large := insert("t", `{"id":2,"n":"SECRET"}`), insert("t", `{"id":3,"s":"`+strings.Repeat("x", 400_000)+`"}`)
	env.ProduceValues(source, insert("t", want["t/1"]), bad, large, insert("t", want["t/4"]))
	shunt := p.StartInOneProcess()
	p.WaitCaughtUp(source)

	search.Call(t, http.MethodPut, index+"/_settings", `{"index.blocks.write":true}`)
	want["t/5"] = `{"id":5}`
	env.ProduceValues(source, insert("t", want["t/5"]))
	shunt.WaitForLog("index write (api)")
	if offset := env.Redis.HGet(t.Context(), p.OffsetsKey(source), "0").Val(); offset != "4" {
		t.Errorf("the offset is %s while the index is blocked", offset)
	}
	search.Call(t, http.MethodPut, index+"/_settings", `{"index.blocks.write":false}`)
	p.WaitCaughtUp(source)
	expectDocuments(t, search, env.Name, want)

	var got []string
	for _, letter := range deadLetters(t, p) {
		got = append(got, fmt.Sprintln(letter.Offset, letter.Reason, len(letter.Value), strings.Contains(letter.Detail+shunt.Log(), "SECRET")))
	}
	if diff := cmp.Diff([]string{fmt.Sprintln(1, "DOCUMENT_REJECTED", len(bad), false), fmt.Sprintln(2, "DOCUMENT_TOO_LARGE", len(large), false)}, got); diff != "" {
		t.Errorf("dead letters (-want +got):\n%s", diff)
	}
}

package searchsink

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// writeThroughAlias writes a document to the name "a". A nil value deletes the document.
func (f *fixture) writeThroughAlias(route string, mutable bool, value []byte) error {
	to := &flowv1.Destination{Route: route, Sink: &flowv1.Destination_Opensearch{Opensearch: &flowv1.OpenSearchDestination{Index: "a", Mutable: mutable}}}
	writer, err := f.client.NewDirectWriter(f.Context(), f.redis)
	f.must(err)
	return writer.Write(f.Context(), []*sink.Batch{sink.NewDirectBatch([][]*publisherv1.DirectWrite{{{Destination: to, Key: []byte("1"), Value: value}}})})
}

func (f *fixture) expectAliasProblem(err error, problem string) {
	f.Helper()
	if (err == nil) != (problem == "") || err != nil && !strings.Contains(err.Error(), "alias a "+problem) {
		f.Fatalf("got %v, want the problem %q", err, problem)
	}
}

func plainAlias(index string) testbed.Alias { return testbed.Alias{Indexes: []string{index}} }

func rolloverAlias(indexes ...string) testbed.Alias {
	return testbed.Alias{Indexes: indexes, IsWriteIndex: true}
}

func TestAliasThatSpreadsDocumentsHoldsTheFlow(t *testing.T) {
	type step struct {
		testbed.Alias
		// problem is the error for a user who may read aliases. problemIfHidden is the error for a user who may not.
		problem, problemIfHidden string
	}
	for name, steps := range map[string][]step{
		"rollover": {
			{rolloverAlias("a-000001"), "has is_write_index", ""},
			{rolloverAlias("a-000001", "a-000002"), "points at 2", "has rolled over to a-000002"},
		},
		"rolled over before the start": {{rolloverAlias("a-000001", "a-000002"), "points at 2", "has rolled over"}},
		"rollover of a plain alias":    {{Alias: plainAlias("a-000001")}, {plainAlias("a-000002"), "has rolled over", "has rolled over"}},
		"rollover to any name, undone": {{Alias: plainAlias("old")}, {rolloverAlias("old", "new"), "points at 2", "has moved"}, {Alias: plainAlias("old")}},
		"move to a copy":               {{Alias: plainAlias("a-202601")}, {plainAlias("a-202602"), "", "has moved its writes from a-202601 to a-202602"}},
		"index that becomes an alias":  {{}, {rolloverAlias("a-000001", "a-000002"), "points at 2", "has rolled over"}},
	} {
		for _, hidden := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", hidden ", hidden), func(t *testing.T) {
				f := newFixture(t)
				f.search.HideAliases = hidden
				for _, s := range steps {
					if f.search.SetAlias("a", s.Alias); hidden {
						s.problem = s.problemIfHidden
					}
					for _, value := range [][]byte{nil, []byte("{}")} { // The second write must be refused like the first.
						f.expectAliasProblem(f.writeThroughAlias("r", true, value), s.problem)
					}
					f.expectAliasProblem(f.writeThroughAlias("", false, nil), s.problem)
					f.expectAliasProblem(f.writeThroughAlias("r", false, []byte("{}")), "")
				}
			})
		}
	}
}

func TestKnownRolloverAliasGetsNoWrite(t *testing.T) {
	f := newFixture(t)
	f.search.SetAlias("a", rolloverAlias("a-000001"))
	f.expectAliasProblem(f.writeThroughAlias("r", true, []byte("{}")), "has is_write_index")
	f.interceptHTTP = func(out http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet {
			out.WriteHeader(http.StatusServiceUnavailable)
		}
		return r.Method == http.MethodGet
	}
	if err := f.writeThroughAlias("r", true, []byte("{}")); err == nil {
		t.Error("a busy server's response was taken to mean that the name is a plain index")
	}
	f.expectDocuments(map[string]string{})
}

func TestAliasIsListedAgainOnlyAfterAWhile(t *testing.T) {
	f := newFixture(t)
	f.search.SetAlias("a", plainAlias("new"))
	f.must(f.writeThroughAlias("r", true, []byte("{}")))
	f.search.SetAlias("a", rolloverAlias("old", "new"))
	f.client.aliases.byName["a"].listedAt = time.Now().Add(time.Hour)
	f.must(f.writeThroughAlias("r", true, []byte("{}")))
	f.client.aliases.byName["a"].listedAt = time.Now().Add(-2 * aliasInterval)
	f.expectAliasProblem(f.writeThroughAlias("r", true, []byte("{}")), "points at 2")
}

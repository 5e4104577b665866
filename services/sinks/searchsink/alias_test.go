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

// putThroughAlias writes a document to "a", or deletes it for a nil value.
func (w *world) putThroughAlias(route string, mutable bool, value []byte) error {
	to := &flowv1.Destination{Route: route, Sink: &flowv1.Destination_Opensearch{Opensearch: &flowv1.OpenSearchDestination{Index: "a", Mutable: mutable}}}
	writer, err := w.client.NewDirectWriter(w.Context(), w.redis)
	w.must(err)
	return writer.Write(w.Context(), []*sink.Batch{sink.NewDirectBatch([][]*publisherv1.DirectWrite{{{Destination: to, Key: []byte("1"), Value: value}}})})
}

func (w *world) expectAliasFault(err error, fault string) {
	w.Helper()
	if (err == nil) != (fault == "") || err != nil && !strings.Contains(err.Error(), "alias a "+fault) {
		w.Fatalf("got %v, want the fault %q", err, fault)
	}
}

func plainAlias(index string) testbed.Alias { return testbed.Alias{Indexes: []string{index}} }

func rolloverAlias(indexes ...string) testbed.Alias {
	return testbed.Alias{Indexes: indexes, IsWriteIndex: true}
}

func TestAliasThatSpreadsDocumentsHoldsTheFlow(t *testing.T) {
	type step struct {
		testbed.Alias
		// fault is what a user who may read aliases gets, and hiddenFault what one who may not.
		fault, hiddenFault string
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
				w := newWorld(t)
				w.fake.HideAliases = hidden
				for _, s := range steps {
					if w.fake.SetAlias("a", s.Alias); hidden {
						s.fault = s.hiddenFault
					}
					for _, value := range [][]byte{nil, []byte("{}")} { // A hold must outlast the first refusal.
						w.expectAliasFault(w.putThroughAlias("r", true, value), s.fault)
					}
					w.expectAliasFault(w.putThroughAlias("", false, nil), s.fault)
					w.expectAliasFault(w.putThroughAlias("r", false, []byte("{}")), "")
				}
			})
		}
	}
}

func TestKnownRolloverAliasGetsNoWrite(t *testing.T) {
	w := newWorld(t)
	w.fake.SetAlias("a", rolloverAlias("a-000001"))
	w.expectAliasFault(w.putThroughAlias("r", true, []byte("{}")), "has is_write_index")
	w.front = func(out http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet {
			out.WriteHeader(http.StatusServiceUnavailable)
		}
		return r.Method == http.MethodGet
	}
	if err := w.putThroughAlias("r", true, []byte("{}")); err == nil {
		t.Error("a busy server's answer passed for that of an index")
	}
	w.expect(map[string]string{})
}

func TestAliasIsListedAgainOnlyAfterAWhile(t *testing.T) {
	w := newWorld(t)
	w.fake.SetAlias("a", plainAlias("new"))
	w.must(w.putThroughAlias("r", true, []byte("{}")))
	w.fake.SetAlias("a", rolloverAlias("old", "new"))
	w.client.aliases.byName["a"].asked = time.Now().Add(time.Hour)
	w.must(w.putThroughAlias("r", true, []byte("{}")))
	w.client.aliases.byName["a"].asked = time.Now().Add(-2 * aliasInterval)
	w.expectAliasFault(w.putThroughAlias("r", true, []byte("{}")), "points at 2")
}

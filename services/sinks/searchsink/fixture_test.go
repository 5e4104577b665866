package searchsink

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// fixture is a client with a fake OpenSearch and an in-memory Redis.
type fixture struct {
	*testing.T
	search      *testbed.FakeSearch
	redisServer *miniredis.Miniredis
	redis       *redis.Client
	client      *client
	// interceptHTTP, if set, gets each request before the fake server does. It returns true if it has responded.
	interceptHTTP func(http.ResponseWriter, *http.Request) bool
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, search: &testbed.FakeSearch{}, redisServer: miniredis.RunT(t)}
	f.redis = redis.NewClient(&redis.Options{Addr: f.redisServer.Addr()})
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.connect(fmt.Sprintf("{url: %q}", server.URL))
	return f
}

func (f *fixture) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	if f.interceptHTTP == nil || !f.interceptHTTP(out, r) {
		f.search.ServeHTTP(out, r)
	}
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// connect replaces the client. settings is the opensearch section of a pipeline file.
func (f *fixture) connect(settings string) {
	cfg, err := config.Parse("f.yaml", []byte("pipeline: p\nopensearch: "+settings))
	f.must(err)
	f.client, err = newClient(cfg, f.redis)
	f.must(err)
	f.Cleanup(f.client.Close)
}

// expectDocuments checks all the server's documents. The keys of want are "index/id".
func (f *fixture) expectDocuments(want map[string]string) {
	f.Helper()
	if diff := cmp.Diff(want, f.search.Documents("")); diff != "" {
		f.Fatalf("documents (-want +got):\n%.2000s", diff)
	}
}

type testStream struct {
	*fixture
	writer    *streamWriter
	sequence  uint64
	committed *atomic.Uint64
}

// beginStream begins a stream over partitions 0 and 1, both at the same position.
func (f *fixture) beginStream(timeline, offset int64) *testStream {
	f.Helper()
	shared := &sink.Stream{Open: &flowv1.Open{Group: "g", Partitions: []*flowv1.Partition{{Topic: "t"}, {Topic: "t", Partition: 1}}}}
	s := &testStream{fixture: f, writer: f.client.NewStreamWriter(shared).(*streamWriter), committed: &shared.Committed}
	_, err := s.writer.Marks(f.Context())
	f.must(err)
	start := mark.Position{Timeline: timeline, Offset: offset}
	f.must(s.writer.Begin(f.Context(), sink.Starts{name: {{Topic: "t"}: start, {Topic: "t", Number: 1}: start}}))
	return s
}

// write is one write of a test. The default index is "i". A write with no value deletes its document.
type write struct {
	offset    int64
	id, value string
	partition int32
	index     string
	keepFirst bool
}

func newWrite(offset int64, id, value string) write {
	return write{offset: offset, id: id, value: value}
}

// startWrite gives the writer one batch, and does not wait for the server.
func (s *testStream) startWrite(writes ...write) (*sink.Batch, error) {
	s.sequence++
	b := &sink.Batch{Writes: &flowv1.Writes{Sequence: s.sequence}}
	var parts wire.Packer
	for i, w := range writes {
		if w.index == "" {
			w.index = "i"
		}
		b.Ranges = append(b.Ranges, &flowv1.Range{Topic: "t", Partition: w.partition, From: w.offset, Until: w.offset + 1, Count: 1})
		b.Destinations = append(b.Destinations, &flowv1.Destination{Route: "r", Sink: &flowv1.Destination_Opensearch{
			Opensearch: &flowv1.OpenSearchDestination{Index: w.index, KeepFirst: w.keepFirst},
		}})
		b.Targets, b.Offsets = append(b.Targets, uint32(i)), append(b.Offsets, w.offset)
		if parts.Add([]byte(w.id)); w.value == "" {
			parts.Add(nil)
		} else {
			parts.Add([]byte(w.value))
		}
	}
	b.Data, b.Lengths = parts.Data, parts.Lengths
	return b, s.writer.Write(s.Context(), []*sink.Batch{b})
}

// tryWrite writes one batch, waits for the server, and returns the batch's dead letters.
func (s *testStream) tryWrite(writes ...write) ([]deadletter.Letter, error) {
	b, err := s.startWrite(writes...)
	if err == nil {
		err = b.AwaitStores()
	}
	return b.RejectionLetters(), err
}

func (s *testStream) mustWrite(writes ...write) []deadletter.Letter {
	s.Helper()
	letters, err := s.tryWrite(writes...)
	s.must(err)
	return letters
}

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

type world struct {
	*testing.T
	fake   *testbed.FakeSearch
	mini   *miniredis.Miniredis
	redis  *redis.Client
	client *Client
	// front, if set, sees each request first, and says whether it has answered.
	front func(http.ResponseWriter, *http.Request) bool
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, fake: &testbed.FakeSearch{}, mini: miniredis.RunT(t)}
	w.redis = redis.NewClient(&redis.Options{Addr: w.mini.Addr()})
	server := httptest.NewServer(w)
	t.Cleanup(server.Close)
	w.dial(fmt.Sprintf("{url: %q}", server.URL))
	return w
}

func (w *world) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	if w.front == nil || !w.front(out, r) {
		w.fake.ServeHTTP(out, r)
	}
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) dial(settings string) {
	cfg, err := config.Parse("f.yaml", []byte("pipeline: p\nopensearch: "+settings))
	w.must(err)
	w.client, err = Dial(cfg, w.redis)
	w.must(err)
	w.Cleanup(w.client.Close)
}

func (w *world) expect(want map[string]string) {
	w.Helper()
	if diff := cmp.Diff(want, w.fake.Documents("")); diff != "" {
		w.Fatalf("documents (-want +got):\n%.2000s", diff)
	}
}

type stream struct {
	*world
	sink      *streamWriter
	sequence  uint64
	committed *atomic.Uint64
}

// open begins a stream over partitions 0 and 1, both at the same position.
func (w *world) open(timeline, offset int64) *stream {
	w.Helper()
	shared := &sink.Stream{Open: &flowv1.Open{Group: "g", Partitions: []*flowv1.Partition{{Topic: "t"}, {Topic: "t", Partition: 1}}}}
	s := &stream{world: w, sink: w.client.NewStreamWriter(shared).(*streamWriter), committed: &shared.Committed}
	_, err := s.sink.Marks(w.Context())
	w.must(err)
	start := mark.Position{Timeline: timeline, Offset: offset}
	w.must(s.sink.Begin(w.Context(), sink.Starts{name: {{Topic: "t"}: start, {Topic: "t", Number: 1}: start}}))
	return s
}

// write goes to index "i" unless it names another. No value deletes.
type write struct {
	offset    int64
	id, value string
	partition int32
	index     string
	keepFirst bool
}

func put(offset int64, id, value string) write { return write{offset: offset, id: id, value: value} }

func (s *stream) start(writes ...write) (*sink.Batch, error) {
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
	return b, s.sink.Write(s.Context(), []*sink.Batch{b})
}

func (s *stream) try(writes ...write) ([]deadletter.Letter, error) {
	b, err := s.start(writes...)
	if err == nil {
		err = b.AwaitStores()
	}
	return b.RejectionLetters(), err
}

func (s *stream) write(writes ...write) []deadletter.Letter {
	s.Helper()
	letters, err := s.try(writes...)
	s.must(err)
	return letters
}

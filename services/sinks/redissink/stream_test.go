package redissink

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

var source = mark.Partition{Topic: "t"}

// write is one record of a test's source log. Its index in the log is its offset. A write with no value removes its key.
type write struct {
	key, value string
	to         *flowv1.RedisDestination
}

// newBatch returns the batch with the writes at the offsets [from, until).
func newBatch(log []write, from, until int) *sink.Batch {
	b := &flowv1.Writes{Ranges: []*flowv1.Range{{Topic: source.Topic, From: int64(from), Until: int64(until), Count: uint32(until - from)}}}
	var parts wire.Packer
	for i, w := range log[from:until] {
		if w.to == nil {
			w.to = &flowv1.RedisDestination{}
		}
		b.Destinations = append(b.Destinations, &flowv1.Destination{Sink: &flowv1.Destination_Redis{Redis: w.to}})
		b.Targets, b.Offsets = append(b.Targets, uint32(i)), append(b.Offsets, int64(from+i))
		parts.Add([]byte(w.key))
		parts.Add(append([]byte(nil), w.value...))
	}
	b.Lengths = parts.Lengths
	return &sink.Batch{Writes: b, Data: parts.Data}
}

// beginStream returns a stream writer that has begun at the stored mark, or at offset 0 if there is no mark.
func beginStream(t *testing.T, server *miniredis.Miniredis) *streamWriter {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { client.Close() })
	s := newStreamWriter(client, &sink.Stream{Open: &flowv1.Open{Group: "g", Partitions: []*flowv1.Partition{{Topic: source.Topic}}}}, false)
	marks, err := s.Marks(t.Context())
	if err == nil {
		err = s.Begin(t.Context(), sink.Starts{mark.Redis: {source: {Timeline: 1, Offset: marks[source].Offset}}})
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func mustWrite(t *testing.T, s *streamWriter, batches ...*sink.Batch) {
	t.Helper()
	if err := s.Write(t.Context(), batches); err != nil {
		t.Fatal(err)
	}
}

func TestRowsMatchTheMarkThroughRereadsAndAnyChunking(t *testing.T) {
	for seed := range uint64(10) {
		rng, server := rand.New(rand.NewPCG(seed, 0)), miniredis.RunT(t)
		log := make([]write, 200)
		for i := range log {
			log[i] = write{key: fmt.Sprint("k", rng.IntN(8)), value: strings.Repeat(fmt.Sprint(i), min(rng.IntN(4), 1))}
		}
		s, next, reached := beginStream(t, server), 0, 0
		for reached < len(log) {
			if rng.IntN(5) == 0 { // After a crash, the new stream may reread records below the mark.
				s, next = beginStream(t, server), rng.IntN(reached+1)
			}
			var chunk []*sink.Batch
			for range 1 + rng.IntN(3) {
				until := min(next+rng.IntN(30), len(log))
				chunk, next = append(chunk, newBatch(log, next, until)), until
			}
			mustWrite(t, s, chunk...)
			reached = max(reached, next)
			want := map[string]string{}
			for _, w := range log[:reached] {
				want[w.key] = w.value
			}
			for key, value := range want {
				if got, _ := server.Get(key); got != value || server.Exists(key) != (value != "") {
					t.Fatalf("seed %d, at %d: %s is %q, want %q", seed, reached, key, got, value)
				}
			}
			if got, _ := server.Get("shunt:mark:t:0:g"); got != fmt.Sprint("shunt:1:1:", reached) {
				t.Fatalf("seed %d, at %d: the mark is %s", seed, reached, got)
			}
		}
	}
}

func TestAStalePublisherCannotPutBackAnOlderRow(t *testing.T) {
	server, log := miniredis.RunT(t), []write{{key: "k", value: "old"}, {key: "k", value: "new"}}
	stale := beginStream(t, server)
	mustWrite(t, beginStream(t, server), newBatch(log, 0, 2))
	err := stale.Write(t.Context(), []*sink.Batch{newBatch(log, 0, 1)})
	if got, _ := server.Get("k"); got != "new" || rpc.Reason(err) != "MARK_MOVED" {
		t.Errorf("the row is %q, the error %v", got, err)
	}
}

// beforeTransaction is a go-redis hook that calls the function just before each MULTI is sent.
type beforeTransaction func()

func (beforeTransaction) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (beforeTransaction) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (f beforeTransaction) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if commands[0].Name() == "multi" {
			f()
		}
		return next(ctx, commands)
	}
}

func TestAPublisherWritesNothingIfTheMarkMovesAfterItsCheck(t *testing.T) {
	server, log := miniredis.RunT(t), []write{{key: "k", value: "old"}, {key: "k", value: "new"}}
	stale := beginStream(t, server)
	stale.client.AddHook(beforeTransaction(func() { mustWrite(t, beginStream(t, server), newBatch(log, 0, 2)) }))
	err := stale.Write(t.Context(), []*sink.Batch{newBatch(log, 0, 1)})
	if got, _ := server.Get("k"); got != "new" || rpc.Reason(err) != "MARK_MOVED" {
		t.Errorf("the row is %q, the error %v", got, err)
	}
}

func TestRemovingAMissingKeyTriggersAWatchOnTheKey(t *testing.T) {
	s := beginStream(t, miniredis.RunT(t))
	err := s.client.Watch(t.Context(), func(tx *redis.Tx) error {
		mustWrite(t, s, newBatch([]write{{key: "k"}}, 0, 1))
		_, err := tx.TxPipelined(t.Context(), func(pipe redis.Pipeliner) error { return pipe.Set(t.Context(), "k", "older", 0).Err() })
		return err
	}, "k")
	if !errors.Is(err, redis.TxFailedErr) || s.client.Exists(t.Context(), "k").Val() > 0 {
		t.Errorf("the watcher's write gave %v", err)
	}
}

func TestAWipeIsNotHiddenByTheNextWrite(t *testing.T) {
	server, log := miniredis.RunT(t), []write{{key: "a", value: "1"}, {key: "b", value: "2"}}
	s := beginStream(t, server)
	mustWrite(t, s, newBatch(log, 0, 1))
	server.FlushAll()
	for _, err := range []error{s.Check(t.Context()), s.Write(t.Context(), []*sink.Batch{newBatch(log, 1, 2)}), s.Begin(t.Context(), sink.Starts{mark.Redis: s.marks})} {
		if rpc.Reason(err) != "MARK_MOVED" || len(server.Keys()) > 0 {
			t.Errorf("got error %v and keys %v", err, server.Keys())
		}
	}
}

func TestALargeChunkWithEveryKindOfWrite(t *testing.T) {
	server := miniredis.RunT(t)
	var log []write
	for i := range 5000 {
		_ = server.Set(fmt.Sprint("gone", i), "x")
		log = append(log, write{key: fmt.Sprint("gone", i)}, write{key: fmt.Sprint("set", i), value: "v"})
	}
	log = append(log, write{key: "brief", value: "v", to: &flowv1.RedisDestination{TtlMs: 1500}})
	mustWrite(t, beginStream(t, server), newBatch(log, 0, len(log)))
	if keys := len(server.Keys()); keys != 5003 || server.Exists("gone4999") || server.TTL("brief") != 1500*time.Millisecond {
		t.Errorf("%d keys, and a time to live of %s", keys, server.TTL("brief"))
	}
}

// A row comes from whoever calls the publisher, and need not be JSON.
func FuzzKeepStoredColumnsSurvivesAnyRow(f *testing.F) {
	for _, row := range []string{`{"a":1}`, `{"a":[`, `{"a":{"b`, `{"a":[1,}`, `{"a\`, `{"a":"\u`} {
		f.Add([]byte(row), []byte(`{"a":2}`))
	}
	f.Fuzz(func(t *testing.T, row, stored []byte) {
		if merged, _ := keepStoredColumns(row, stored, []string{"a"}); merged[0] != '{' {
			t.Errorf("got %q", merged)
		}
	})
}

func TestAnUnsentColumnKeepsItsValue(t *testing.T) {
	keep := &flowv1.RedisDestination{KeepColumns: []string{"doc"}}
	log := []write{
		{key: "a", value: `{"n":1,"doc":{"big":1.10}}`},
		{key: "a", value: `{"n":2,"doc":"?"}`, to: keep},
		{key: "a", value: `{"doc":"?","n":3}`, to: keep},
		{key: "b", value: `{"n":4,"doc":"?"}`, to: keep},
	}
	server := miniredis.RunT(t)
	s, first, reread := beginStream(t, server), newBatch(log, 2, 4), newBatch(log, 0, 4)
	mustWrite(t, s, newBatch(log, 0, 2))
	mustWrite(t, s, first)
	mustWrite(t, beginStream(t, server), reread)
	server.CheckGet(t, "a", `{"doc":{"big":1.10},"n":3}`)
	server.CheckGet(t, "b", `{"n":4}`)
	if len(first.Rejected) != 1 || first.Rejected[0].Offset != 3 || first.Rejected[0].Reason != "COLUMN_UNAVAILABLE" {
		t.Errorf("the dead letters are %+v", first.Rejected)
	}
	if len(reread.Pending) != 1 || reread.Pending[0].Offset != 3 || reread.Pending[0].Reason != "COLUMN_UNAVAILABLE" {
		t.Errorf("after a crash, the dead letters are %+v", reread.Pending)
	}
}

package redissink

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// timedWrite is a write with its record's timestamp, in seconds after baseTimestamp.
type timedWrite struct {
	write
	second int64
}

const baseTimestamp = 1_700_000_000_000

// testStream is a stream over some partitions of a source. logs has the records of every partition.
type testStream struct {
	*streamWriter
	logs [][]timedWrite
}

// beginStreamOver returns a stream that has begun at the stored marks of the given partitions.
func beginStreamOver(t *testing.T, server *miniredis.Miniredis, logs [][]timedWrite, partitions ...int32) *testStream {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { client.Close() })
	open, starts := &flowv1.Open{Group: "g"}, mark.Positions{}
	for _, number := range partitions {
		open.Partitions = append(open.Partitions, &flowv1.Partition{Topic: source.Topic, Partition: number})
	}
	s := &testStream{newStreamWriter(client, &sink.Stream{Open: open}, false), logs}
	marks, err := s.Marks(t.Context())
	for _, p := range s.partitions {
		starts[p] = mark.Position{Timeline: 1, Offset: marks[p].Offset}
	}
	if err != nil || s.Begin(t.Context(), sink.Starts{mark.Redis: starts}) != nil {
		t.Fatal(err)
	}
	return s
}

// nextBatch returns a batch with up to n writes of a partition, from the partition's mark on.
func (s *testStream) nextBatch(number int32, n int, watermark int64) *sink.Batch {
	log := s.logs[number]
	from := int(s.marks[mark.Partition{Topic: source.Topic, Number: number}].Offset)
	until := min(from+n, len(log))
	writes := make([]write, len(log))
	for i := range log {
		writes[i] = log[i].write
	}
	b := newBatch(writes, from, until)
	b.Ranges[0].Partition, b.BaseTimestamp, b.Watermarks = number, baseTimestamp, &flowv1.Watermarks{Sent: watermark, Committed: watermark}
	for _, w := range log[from:until] {
		b.TimestampDeltas = append(b.TimestampDeltas, 1000*w.second)
	}
	return b
}

// watermarkOf returns the timestamp of the oldest record that no stream has written, or the current time if
// there is no such record.
func watermarkOf(logs [][]timedWrite, streams []*testStream) int64 {
	oldest := time.Now().UnixMilli()
	for _, s := range streams {
		for p, at := range s.marks {
			if log := logs[p.Number]; int(at.Offset) < len(log) {
				oldest = min(oldest, baseTimestamp+1000*log[at.Offset].second)
			}
		}
	}
	return oldest
}

func TestKeysEndInTheOrderOfTimeHoweverPartitionsAreRead(t *testing.T) {
	for seed := range uint64(40) {
		rng, server := rand.New(rand.NewPCG(seed, 0)), miniredis.RunT(t)
		logs, want := make([][]timedWrite, 4), map[string]string{}
		for i := range int64(80) {
			w, number := timedWrite{write{key: fmt.Sprint("k", rng.IntN(10))}, 2 * i}, rng.IntN(len(logs))
			if rng.IntN(4) > 0 {
				w.value = fmt.Sprint(i)
			}
			logs[number], want[w.key] = append(logs[number], w), w.value
		}
		owned := [][][]int32{{{0, 1, 2, 3}}, {{0, 1}, {2, 3}}}[seed%2]
		var streams []*testStream
		for _, partitions := range owned {
			streams = append(streams, beginStreamOver(t, server, logs, partitions...))
		}
		for watermark := watermarkOf(logs, streams); watermark < baseTimestamp+1000*1000; watermark = watermarkOf(logs, streams) {
			i := rng.IntN(len(streams))
			if rng.IntN(10) == 0 {
				streams[i] = beginStreamOver(t, server, logs, owned[i]...)
			}
			var chunk []*sink.Batch
			for _, j := range rng.Perm(len(owned[i]))[:1+rng.IntN(2)] {
				chunk = append(chunk, streams[i].nextBatch(owned[i][j], 1+rng.IntN(1+rng.IntN(12)), watermark))
			}
			mustWrite(t, streams[i].streamWriter, chunk...)
			if _, err := streams[i].Prune(t.Context(), 3); err != nil {
				t.Fatal(err)
			}
		}
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if got, _ := server.Get(key); got != want[key] {
				t.Fatalf("seed %d: %s is %q, want %q", seed, key, got, want[key])
			}
		}
		for _, s := range streams {
			mustWrite(t, s.streamWriter, s.nextBatch(s.partitions[0].Number, 0, time.Now().UnixMilli()))
			if _, err := s.Prune(t.Context(), math.MaxInt64); err != nil {
				t.Fatal("the check failed")
			}
		}
		if server.Exists("shunt:stamps-0:redis:g") || server.Exists("shunt:stamps-1:redis:g") {
			t.Fatalf("seed %d: stamps are left after the watermark has passed them", seed)
		}
	}
}

func TestALaterChangeBetweenAnotherStreamsCheckAndWriteWins(t *testing.T) {
	logs := [][]timedWrite{{{write{key: "k", value: "old"}, 0}}, {{write{key: "k", value: "new"}, 5}}}
	// With the first watermark, the earlier change needs no stamp.
	for _, watermark := range []int64{baseTimestamp, 0} {
		server := miniredis.RunT(t)
		earlier, later := beginStreamOver(t, server, logs, 0), beginStreamOver(t, server, logs, 1)
		earlier.client.AddHook(beforeTransaction(func() { mustWrite(t, later.streamWriter, later.nextBatch(1, 1, watermark)) }))
		mustWrite(t, earlier.streamWriter, earlier.nextBatch(0, 1, watermark))
		server.CheckGet(t, "k", "new")
	}
}

func TestAChunkAtTheWatermarkLeavesNoStamp(t *testing.T) {
	server := miniredis.RunT(t)
	s := beginStreamOver(t, server, [][]timedWrite{{{write{key: "k", value: "v"}, 1}}}, 0)
	if mustWrite(t, s.streamWriter, s.nextBatch(0, 1, baseTimestamp)); server.Exists("shunt:stamps-0:redis:g") || !server.Exists("k") {
		t.Errorf("the keys are %v", server.Keys())
	}
}

func TestAStreamThatBeganEarlierRemovesNoStamps(t *testing.T) {
	server, logs := miniredis.RunT(t), [][]timedWrite{nil, {{write{key: "k", value: "v"}, 5}}}
	beforeSeek, afterSeek := beginStreamOver(t, server, logs, 0), beginStreamOver(t, server, logs, 1)
	mustWrite(t, afterSeek.streamWriter, afterSeek.nextBatch(1, 1, 0))
	mustWrite(t, beforeSeek.streamWriter, beforeSeek.nextBatch(0, 0, time.Now().UnixMilli()))
	if _, err := beforeSeek.Prune(t.Context(), 0); err != nil || !server.Exists("shunt:stamps-0:redis:g") {
		t.Errorf("the keys are %v, after error %v", server.Keys(), err)
	}
}

func TestASupersededRowSuppliesTheColumnThatLaterRowsLeftOut(t *testing.T) {
	keep := &flowv1.RedisDestination{KeepColumns: []string{"doc"}}
	logs := [][]timedWrite{
		{{write{key: "k", value: `{"n":1,"doc":"a"}`}, 0}, {write{key: "k", value: `{"n":2,"doc":"b"}`}, 2}, {write{key: "k", value: `{"n":3,"doc":"?"}`, to: keep}, 4}},
		{{write{key: "k", value: `{"n":4,"doc":"?"}`, to: keep}, 6}, {write{key: "k", value: `{"n":5,"doc":"?"}`, to: keep}, 8}},
	}
	for _, order := range [][]int32{{0, 0, 0, 1, 1}, {1, 1, 0, 0, 0}, {0, 1, 0, 1, 0}, {1, 0, 0, 0, 1}} {
		server := miniredis.RunT(t)
		s := beginStreamOver(t, server, logs, 0, 1)
		for _, number := range order {
			mustWrite(t, s.streamWriter, s.nextBatch(number, 1, 0))
		}
		if got, _ := server.Get("k"); got != `{"n":5,"doc":"b"}` {
			t.Errorf("read in the order %v, the row is %s", order, got)
		}
	}
}

func TestAnOlderChangeThatSuppliesAColumnDoesNotExtendTheRowsLife(t *testing.T) {
	const ttl = time.Hour
	// age is how long ago the later change was written.
	for _, age := range []time.Duration{ttl / 2, 2 * ttl} {
		server, second := miniredis.RunT(t), (time.Now().Add(-age).UnixMilli()-baseTimestamp)/1000
		logs := [][]timedWrite{
			{{write{"k", `{"n":1,"body":"long"}`, &flowv1.RedisDestination{TtlMs: ttl.Milliseconds()}}, second - 600}},
			{{write{"k", `{"n":2,"body":"?"}`, &flowv1.RedisDestination{TtlMs: ttl.Milliseconds(), KeepColumns: []string{"body"}}}, second}},
		}
		s := beginStreamOver(t, server, logs, 0, 1)
		mustWrite(t, s.streamWriter, s.nextBatch(1, 1, 0))
		mustWrite(t, s.streamWriter, s.nextBatch(0, 1, 0))
		got, _ := server.Get("k")
		want, wantTTL := `{"n":2,"body":"long"}`, ttl-age
		if age > ttl {
			want, wantTTL = "", 0
		}
		if got != want || (server.TTL("k")-wantTTL).Abs() > 5*time.Minute {
			t.Errorf("%s after the later change, the row is %q for %s, want %q for %s", age, got, server.TTL("k"), want, wantTTL)
		}
	}
}

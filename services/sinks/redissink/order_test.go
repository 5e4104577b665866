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

// timed is a write with its record's timestamp, in seconds after longAgo.
type timed struct {
	write
	second int64
}

const longAgo = 1_700_000_000_000

// reader is a stream over some partitions of a source.
type reader struct {
	*streamWriter
	logs [][]timed
}

func read(t *testing.T, server *miniredis.Miniredis, logs [][]timed, partitions ...int32) *reader {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { client.Close() })
	open, starts := &flowv1.Open{Group: "g"}, mark.Positions{}
	for _, number := range partitions {
		open.Partitions = append(open.Partitions, &flowv1.Partition{Topic: source.Topic, Partition: number})
	}
	r := &reader{newStreamWriter(client, &sink.Stream{Open: open}, false), logs}
	marks, err := r.Marks(t.Context())
	for _, p := range r.partitions {
		starts[p] = mark.Position{Timeline: 1, Offset: marks[p].Offset}
	}
	if err != nil || r.Begin(t.Context(), sink.Starts{mark.Redis: starts}) != nil {
		t.Fatal(err)
	}
	return r
}

// next returns a batch with up to n more writes of a partition.
func (r *reader) next(number int32, n int, watermark int64) *sink.Batch {
	log := r.logs[number]
	from := int(r.marks[mark.Partition{Topic: source.Topic, Number: number}].Offset)
	until := min(from+n, len(log))
	writes := make([]write, len(log))
	for i := range log {
		writes[i] = log[i].write
	}
	b := batch(writes, from, until)
	b.Ranges[0].Partition, b.BaseTimestamp, b.Watermarks = number, longAgo, &flowv1.Watermarks{Sent: watermark, Committed: watermark}
	for _, w := range log[from:until] {
		b.TimestampDeltas = append(b.TimestampDeltas, 1000*w.second)
	}
	return b
}

// unread returns the timestamp of the oldest record that no reader has written, or of the present.
func unread(logs [][]timed, readers []*reader) int64 {
	oldest := time.Now().UnixMilli()
	for _, r := range readers {
		for p, at := range r.marks {
			if log := logs[p.Number]; int(at.Offset) < len(log) {
				oldest = min(oldest, longAgo+1000*log[at.Offset].second)
			}
		}
	}
	return oldest
}

func TestKeysEndInTheOrderOfTimeHoweverPartitionsAreRead(t *testing.T) {
	for seed := range uint64(40) {
		rng, server := rand.New(rand.NewPCG(seed, 0)), miniredis.RunT(t)
		logs, want := make([][]timed, 4), map[string]string{}
		for i := range int64(80) {
			w, number := timed{write{key: fmt.Sprint("k", rng.IntN(10))}, 2 * i}, rng.IntN(len(logs))
			if rng.IntN(4) > 0 {
				w.value = fmt.Sprint(i)
			}
			logs[number], want[w.key] = append(logs[number], w), w.value
		}
		owned := [][][]int32{{{0, 1, 2, 3}}, {{0, 1}, {2, 3}}}[seed%2]
		var readers []*reader
		for _, partitions := range owned {
			readers = append(readers, read(t, server, logs, partitions...))
		}
		for watermark := unread(logs, readers); watermark < longAgo+1000*1000; watermark = unread(logs, readers) {
			i := rng.IntN(len(readers))
			if rng.IntN(10) == 0 {
				readers[i] = read(t, server, logs, owned[i]...)
			}
			var chunk []*sink.Batch
			for _, j := range rng.Perm(len(owned[i]))[:1+rng.IntN(2)] {
				chunk = append(chunk, readers[i].next(owned[i][j], 1+rng.IntN(1+rng.IntN(12)), watermark))
			}
			mustWrite(t, readers[i].streamWriter, chunk...)
			if _, err := readers[i].Prune(t.Context(), 3); err != nil {
				t.Fatal(err)
			}
		}
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if got, _ := server.Get(key); got != want[key] {
				t.Fatalf("seed %d: %s is %q, want %q", seed, key, got, want[key])
			}
		}
		for _, r := range readers {
			mustWrite(t, r.streamWriter, r.next(r.partitions[0].Number, 0, time.Now().UnixMilli()))
			if _, err := r.Prune(t.Context(), math.MaxInt64); err != nil {
				t.Fatal("the check failed")
			}
		}
		if server.Exists("shunt:stamps-0:redis:g") || server.Exists("shunt:stamps-1:redis:g") {
			t.Fatalf("seed %d: stamps are left after the watermark has passed them", seed)
		}
	}
}

func TestALaterChangeBetweenAnotherStreamsCheckAndWriteWins(t *testing.T) {
	logs := [][]timed{{{write{key: "k", value: "old"}, 0}}, {{write{key: "k", value: "new"}, 5}}}
	// With the first watermark, the earlier change needs no stamp.
	for _, watermark := range []int64{longAgo, 0} {
		server := miniredis.RunT(t)
		earlier, later := read(t, server, logs, 0), read(t, server, logs, 1)
		earlier.client.AddHook(beforeTransaction(func() { mustWrite(t, later.streamWriter, later.next(1, 1, watermark)) }))
		mustWrite(t, earlier.streamWriter, earlier.next(0, 1, watermark))
		server.CheckGet(t, "k", "new")
	}
}

func TestAChunkAtTheWatermarkLeavesNoStamp(t *testing.T) {
	server := miniredis.RunT(t)
	r := read(t, server, [][]timed{{{write{key: "k", value: "v"}, 1}}}, 0)
	if mustWrite(t, r.streamWriter, r.next(0, 1, longAgo)); server.Exists("shunt:stamps-0:redis:g") || !server.Exists("k") {
		t.Errorf("the keys are %v", server.Keys())
	}
}

func TestAStreamThatBeganEarlierRemovesNoStamps(t *testing.T) {
	server, logs := miniredis.RunT(t), [][]timed{nil, {{write{key: "k", value: "v"}, 5}}}
	unaware, sought := read(t, server, logs, 0), read(t, server, logs, 1)
	mustWrite(t, sought.streamWriter, sought.next(1, 1, 0))
	mustWrite(t, unaware.streamWriter, unaware.next(0, 0, time.Now().UnixMilli()))
	if _, err := unaware.Prune(t.Context(), 0); err != nil || !server.Exists("shunt:stamps-0:redis:g") {
		t.Errorf("the keys are %v, after error %v", server.Keys(), err)
	}
}

func TestASupersededRowSuppliesTheColumnThatLaterRowsLeftOut(t *testing.T) {
	keep := &flowv1.RedisDestination{KeepColumns: []string{"doc"}}
	logs := [][]timed{
		{{write{key: "k", value: `{"n":1,"doc":"a"}`}, 0}, {write{key: "k", value: `{"n":2,"doc":"b"}`}, 2}, {write{key: "k", value: `{"n":3,"doc":"?"}`, to: keep}, 4}},
		{{write{key: "k", value: `{"n":4,"doc":"?"}`, to: keep}, 6}, {write{key: "k", value: `{"n":5,"doc":"?"}`, to: keep}, 8}},
	}
	for _, order := range [][]int32{{0, 0, 0, 1, 1}, {1, 1, 0, 0, 0}, {0, 1, 0, 1, 0}, {1, 0, 0, 0, 1}} {
		server := miniredis.RunT(t)
		r := read(t, server, logs, 0, 1)
		for _, number := range order {
			mustWrite(t, r.streamWriter, r.next(number, 1, 0))
		}
		if got, _ := server.Get("k"); got != `{"n":5,"doc":"b"}` {
			t.Errorf("read in the order %v, the row is %s", order, got)
		}
	}
}

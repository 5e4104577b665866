package ingest

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// unpackMessages checks that each stretch follows its partition's last, and appends its bytes to that partition's.
func unpackMessages(t *testing.T, parcels []*Message, frontier []int64, sent [][]byte) {
	t.Helper()
	for _, p := range parcels {
		if err := wire.CheckFetched(p.Fetched, p.Data); err != nil || len(p.FirstTimestamps) != len(p.Partitions) {
			t.Fatalf("%d stamps for %v: %v", len(p.FirstTimestamps), p.Fetched, err)
		}
		data := p.Data
		for _, s := range p.Partitions {
			if s.From != frontier[s.Partition] {
				t.Fatalf("%v follows %d", s, frontier[s.Partition])
			}
			frontier[s.Partition], sent[s.Partition], data = s.Until, append(sent[s.Partition], data[:s.Size]...), data[s.Size:]
		}
	}
}

func TestStretchesCarryEachWholeBatchOnceAndLeaveNoGap(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var logs, sent [3][]byte
		var ends, frontier [3]int64
		cursors := [3]Cursor{{}, {Partition: mark.Partition{Number: 1}}, {Partition: mark.Partition{Number: 2}}}
		for range 4 {
			var pack packer
			for number := range cursors {
				answer := &kmsg.FetchResponseTopicPartition{AbortedTransactions: make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, rng.IntN(4)/3)}
				for range rng.IntN(8) {
					b := stored.Of(ends[number]+rng.Int64N(2)*rng.Int64N(1<<33), strings.Repeat("x", rng.IntN(messageBytes/(1+rng.IntN(9)))))
					b.Last += rng.Int64N(3) // Compaction.
					answer.RecordBatches, ends[number] = append(answer.RecordBatches, b.Bytes()...), b.Last+1
				}
				logs[number] = append(logs[number], answer.RecordBatches...)
				cutShort := stored.Of(ends[number], "x").Bytes()
				answer.RecordBatches = append(answer.RecordBatches, cutShort[:rng.IntN(len(cutShort))]...)
				pack.add(&cursors[number], answer)
			}
			parcels, withAborts := pack.finish(), map[int32]int{}
			unpackMessages(t, parcels, frontier[:], sent[:])
			for _, p := range parcels {
				for _, s := range p.Partitions {
					if withAborts[s.Partition] += len(s.Aborted); withAborts[s.Partition] > 1 || len(s.Aborted) == 0 && s.Size > 2*messageBytes+200 {
						t.Fatalf("seed %d: %v is cut where it must not be, or not where it must", seed, s)
					}
				}
			}
		}
		for number := range cursors {
			if frontier[number] != ends[number] || cursors[number].Offset != ends[number] || !bytes.Equal(sent[number], logs[number]) {
				t.Fatalf("seed %d: sent up to %v of %v", seed, frontier, ends)
			}
		}
	}
}

func TestAStampIsOnlyEverThatOfTheFirstRecord(t *testing.T) {
	compacted := stored.Of(10, "a", "b")
	compacted.Records = compacted.Records[1:]
	for name, c := range map[string]struct {
		from    int64
		batches []stored.Batch
		want    int64
	}{
		"plain":          {10, []stored.Batch{stored.Of(10, "a", "b"), stored.Of(12, "c")}, stored.Epoch + 10},
		"after a marker": {9, []stored.Batch{stored.Marker(9, 1, true), stored.Of(10, "a")}, stored.Epoch + 10},
		"a marker alone": {9, []stored.Batch{stored.Marker(9, 1, true)}, NoRecord},
		"inside a batch": {11, []stored.Batch{stored.Of(10, "a", "b"), stored.Of(12, "c")}, UnknownTimestamp},
		"compacted":      {10, []stored.Batch{compacted}, UnknownTimestamp},
	} {
		var pack packer
		answer := &kmsg.FetchResponseTopicPartition{}
		for _, b := range c.batches {
			answer.RecordBatches = append(answer.RecordBatches, b.Bytes()...)
		}
		pack.add(&Cursor{Offset: c.from}, answer)
		if got := pack.finish()[0].FirstTimestamps[0]; got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

// Whatever a broker sends, the stretches are a prefix of it, and the cursor is at their end.
func FuzzPack(f *testing.F) {
	f.Add(append(stored.Of(3, "a", "b").Bytes(), stored.Marker(5, 1, false).Bytes()...), uint8(4))
	f.Add((&kmsg.MessageV1{Offset: 7, MessageSize: 22, Magic: 1}).AppendTo(nil), uint8(0))
	f.Fuzz(func(t *testing.T, answer []byte, from uint8) {
		var pack packer
		c, frontier, sent := &Cursor{Offset: int64(from)}, []int64{int64(from)}, [][]byte{nil}
		pack.add(c, &kmsg.FetchResponseTopicPartition{RecordBatches: answer})
		if unpackMessages(t, pack.finish(), frontier, sent); !bytes.HasPrefix(answer, sent[0]) || frontier[0] != c.Offset {
			t.Fatalf("sent %x up to %d, and goes on at %d", sent[0], frontier[0], c.Offset)
		}
	})
}

func TestReadingStopsAtTheLimit(t *testing.T) {
	batches := [][]byte{stored.Of(0, "a", "b").Bytes(), stored.Of(2, "c", "d").Bytes(), stored.Of(4, "e").Bytes()}
	for limit, want := range map[int64]struct {
		batches int
		cut     bool
	}{1: {1, true}, 2: {1, false}, 3: {2, true}, 5: {3, false}} {
		var pack packer
		c := &Cursor{Limit: &limit}
		pack.add(c, &kmsg.FetchResponseTopicPartition{RecordBatches: bytes.Join(batches, nil), LastStableOffset: 9})
		p := pack.finish()[0]
		if s := p.Partitions[0]; s.Until != limit || c.Offset != limit || s.Cut != want.cut || p.Backlog || !bytes.Equal(p.Data, bytes.Join(batches[:want.batches], nil)) {
			t.Errorf("limit %d: sent %v, and goes on at %d", limit, p.Fetched, c.Offset)
		}
	}
}

func TestAMarkerSaysNothingOfHowFarInTimeAPartitionIsRead(t *testing.T) {
	var pack packer
	c := &Cursor{}
	pack.add(c, &kmsg.FetchResponseTopicPartition{RecordBatches: stored.Of(0, "a").Bytes()})
	before := c.watermark
	if pack.add(c, &kmsg.FetchResponseTopicPartition{RecordBatches: stored.Marker(60_000, 1, true).Bytes()}); before == 0 || c.watermark != before {
		t.Errorf("read until %d, and after the marker until %d", before, c.watermark)
	}
}

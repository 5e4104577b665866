package fetch

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// unpackMessages checks that each PartitionData starts where the previous one of its partition ended. It
// updates sentUntil and appends the bytes to sent. Both are indexed by partition number.
func unpackMessages(t *testing.T, messages []*Message, sentUntil []int64, sent [][]byte) {
	t.Helper()
	for _, m := range messages {
		if err := wire.CheckFetched(m.Fetched, m.Data); err != nil || len(m.FirstTimestamps) != len(m.Partitions) {
			t.Fatalf("%d timestamps for %v: %v", len(m.FirstTimestamps), m.Fetched, err)
		}
		data := m.Data
		for _, part := range m.Partitions {
			if part.From != sentUntil[part.Partition] {
				t.Fatalf("%v follows %d", part, sentUntil[part.Partition])
			}
			sentUntil[part.Partition], sent[part.Partition], data = part.Until, append(sent[part.Partition], data[:part.Size]...), data[part.Size:]
		}
	}
}

func TestMessagesCarryEachWholeRecordBatchOnceAndLeaveNoGap(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var logs, sent [3][]byte
		var ends, sentUntil [3]int64
		cursors := [3]Cursor{{}, {Number: 1}, {Number: 2}}
		for range 4 {
			var pack packer
			for number := range cursors {
				response := &kmsg.FetchResponseTopicPartition{AbortedTransactions: make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, rng.IntN(4)/3)}
				for range rng.IntN(8) {
					b := stored.Of(ends[number]+rng.Int64N(2)*rng.Int64N(1<<33), strings.Repeat("x", rng.IntN(messageBytes/(1+rng.IntN(9)))))
					b.Last += rng.Int64N(3) // Compaction has removed the last records.
					response.RecordBatches, ends[number] = append(response.RecordBatches, b.Bytes()...), b.Last+1
				}
				logs[number] = append(logs[number], response.RecordBatches...)
				cutShort := stored.Of(ends[number], "x").Bytes()
				response.RecordBatches = append(response.RecordBatches, cutShort[:rng.IntN(len(cutShort))]...)
				pack.add(&cursors[number], response)
			}
			messages, withAborts := pack.finish(), map[int32]int{}
			unpackMessages(t, messages, sentUntil[:], sent[:])
			for _, m := range messages {
				for _, part := range m.Partitions {
					if withAborts[part.Partition] += len(part.Aborted); withAborts[part.Partition] > 1 || len(part.Aborted) == 0 && part.Size > 2*messageBytes+200 {
						t.Fatalf("seed %d: %v is cut where it must not be, or not where it must", seed, part)
					}
				}
			}
		}
		for number := range cursors {
			if sentUntil[number] != ends[number] || cursors[number].Offset != ends[number] || !bytes.Equal(sent[number], logs[number]) {
				t.Fatalf("seed %d: sent up to %v of %v", seed, sentUntil, ends)
			}
		}
	}
}

func TestAFirstTimestampIsOnlyEverThatOfTheFirstRecord(t *testing.T) {
	compacted := stored.Of(10, "a", "b")
	compacted.Records = compacted.Records[1:]
	for name, c := range map[string]struct {
		from          int64
		recordBatches []stored.Batch
		want          int64
	}{
		"plain":                 {10, []stored.Batch{stored.Of(10, "a", "b"), stored.Of(12, "c")}, stored.Epoch + 10},
		"after a marker":        {9, []stored.Batch{stored.Marker(9, 1, true), stored.Of(10, "a")}, stored.Epoch + 10},
		"a marker alone":        {9, []stored.Batch{stored.Marker(9, 1, true)}, NoRecord},
		"inside a record batch": {11, []stored.Batch{stored.Of(10, "a", "b"), stored.Of(12, "c")}, UnknownTimestamp},
		"compacted":             {10, []stored.Batch{compacted}, UnknownTimestamp},
	} {
		var pack packer
		response := &kmsg.FetchResponseTopicPartition{}
		for _, b := range c.recordBatches {
			response.RecordBatches = append(response.RecordBatches, b.Bytes()...)
		}
		pack.add(&Cursor{Offset: c.from}, response)
		if got := pack.finish()[0].FirstTimestamps[0]; got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

// Whatever bytes a broker sends, the messages hold a prefix of them, and the cursor is at the end of that
// prefix.
func FuzzPack(f *testing.F) {
	f.Add(append(stored.Of(3, "a", "b").Bytes(), stored.Marker(5, 1, false).Bytes()...), uint8(4))
	f.Add((&kmsg.MessageV1{Offset: 7, MessageSize: 22, Magic: 1}).AppendTo(nil), uint8(0))
	f.Fuzz(func(t *testing.T, response []byte, from uint8) {
		var pack packer
		c, sentUntil, sent := &Cursor{Offset: int64(from)}, []int64{int64(from)}, [][]byte{nil}
		pack.add(c, &kmsg.FetchResponseTopicPartition{RecordBatches: response})
		if unpackMessages(t, pack.finish(), sentUntil, sent); !bytes.HasPrefix(response, sent[0]) || sentUntil[0] != c.Offset {
			t.Fatalf("sent %x up to %d, and goes on at %d", sent[0], sentUntil[0], c.Offset)
		}
	})
}

func TestReadingStopsAtTheLimit(t *testing.T) {
	recordBatches := [][]byte{stored.Of(0, "a", "b").Bytes(), stored.Of(2, "c", "d").Bytes(), stored.Of(4, "e").Bytes()}
	for limit, want := range map[int64]struct {
		recordBatches int
		cut           bool
	}{1: {1, true}, 2: {1, false}, 3: {2, true}, 5: {3, false}} {
		var pack packer
		c := &Cursor{Limit: &limit}
		pack.add(c, &kmsg.FetchResponseTopicPartition{RecordBatches: bytes.Join(recordBatches, nil), LastStableOffset: 9})
		m := pack.finish()[0]
		if part := m.Partitions[0]; part.Until != limit || c.Offset != limit || part.Cut != want.cut || m.Backlog || !bytes.Equal(m.Data, bytes.Join(recordBatches[:want.recordBatches], nil)) {
			t.Errorf("limit %d: sent %v, and goes on at %d", limit, m.Fetched, c.Offset)
		}
	}
}

func TestATransactionMarkerDoesNotMoveTheWatermark(t *testing.T) {
	var pack packer
	c := &Cursor{}
	pack.add(c, &kmsg.FetchResponseTopicPartition{RecordBatches: stored.Of(0, "a").Bytes()})
	before := c.watermark
	if pack.add(c, &kmsg.FetchResponseTopicPartition{RecordBatches: stored.Marker(60_000, 1, true).Bytes()}); before == 0 || c.watermark != before {
		t.Errorf("the watermark is %d, and after the marker %d", before, c.watermark)
	}
}

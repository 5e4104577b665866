package ingest

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

func valueAt(offset int64, size int) []byte { return bytes.Repeat([]byte{byte(offset)}, size) }

func TestRangesLeaveNoGapWhereRecordsDo(t *testing.T) {
	for seed := range uint64(10) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var fetched, sent [3][]int64
		var ends, frontier [3]int64
		p := &packer{next: map[mark.Partition]int64{}, send: func(b *flowv1.Records, data []byte) error {
			if err := wire.CheckRecords(b, data); err != nil || len(b.Offsets) > batchRecords || len(data) > batchBytes && len(b.Offsets) > 1 {
				t.Fatalf("seed %d: %d records in %d bytes, error %v", seed, len(b.Offsets), len(data), err)
			}
			offsets, parts := b.Offsets, wire.Cursor{Data: data, Lengths: b.Lengths}
			for _, r := range b.Ranges {
				if r.From != frontier[r.Partition] {
					t.Fatalf("seed %d: range %v follows %d", seed, r, frontier[r.Partition])
				}
				for _, offset := range offsets[:r.Count] {
					if key, value := parts.Next(), parts.Next(); key != nil || !bytes.Equal(value, valueAt(offset, len(value))) {
						t.Fatalf("seed %d: offset %d has another's bytes", seed, offset)
					}
				}
				sent[r.Partition] = append(sent[r.Partition], offsets[:r.Count]...)
				frontier[r.Partition], offsets = r.Until, offsets[r.Count:]
			}
			return nil
		}}
		for range 5 {
			topic := kgo.FetchTopic{Topic: "t"}
			for number := range int32(3) {
				part, size := kgo.FetchPartition{Partition: number}, []int{2, 3000, 2 * batchBytes}[rng.IntN(3)]
				for range rng.IntN(3 + 4*batchBytes/(size+200)) {
					offset := ends[number] + rng.Int64N(2)*rng.Int64N(1<<33) // Compaction.
					part.Records = append(part.Records, &kgo.Record{Offset: offset, Value: valueAt(offset, rng.IntN(size))})
					fetched[number], ends[number] = append(fetched[number], offset), offset+1
				}
				topic.Partitions = append(topic.Partitions, part)
			}
			if _, err := p.fetches(kgo.Fetches{{Topics: []kgo.FetchTopic{topic}}}); err != nil {
				t.Fatal(err)
			}
		}
		if frontier != ends || !slices.EqualFunc(fetched[:], sent[:], slices.Equal) {
			t.Fatalf("seed %d: sent up to %v of %v", seed, frontier, ends)
		}
	}
}

func TestOnlyAckedRangesAreCommitted(t *testing.T) {
	source := mark.Partition{Topic: "t"}
	p := unopened([]mark.Partition{source})
	p.tracks[source].start(&keeperv1.PartitionOffsets{Sinks: map[string]*flowv1.Position{
		"redis": {Timeline: 2, Offset: 10}, "kafka": {Timeline: 1, Offset: 25},
	}}, nil)
	for from := int64(10); from < 40; from += 10 {
		if _, admitted := p.admit(&flowv1.Records{Ranges: []*flowv1.Range{{Topic: "t", From: from, Until: from + 10}}}, windowBytes/3+1); !admitted {
			t.Fatal("the window is full too soon")
		}
	}
	if _, admitted := p.admit(&flowv1.Records{}, 1); admitted || len(p.uncommitted()) > 0 {
		t.Fatal("the window has no bound, or something unacked was committed")
	}
	for _, step := range []struct {
		ack          uint64
		redis, kafka int64
	}{{1, 20, 25}, {3, 40, 40}} {
		p.ack(step.ack)
		if got := p.uncommitted()[0].Sinks; got["redis"].Offset != step.redis || got["kafka"].Offset != step.kafka || got["redis"].Timeline != 2 {
			t.Errorf("after ack %d: %v", step.ack, got)
		}
	}
	if _, admitted := p.admit(&flowv1.Records{}, 1); !admitted {
		t.Error("acks made no room")
	}
}

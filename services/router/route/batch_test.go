package route

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// amplifyingRoutes make many large writes of one record, so that an input needs several batches.
const amplifyingRoutes = `
- {name: items, tables_from: S, each: row.items, select: {pad: row.pad}, kafka: {topic: out}}
- {name: first, first_seen: {key: "{row.user}", time: ts, zone: UTC}, select: {u: row.user}, kafka: {topic: first}}
- {name: rows, select: {id: row.id}, redis: {key: "K:{pk}"}}`

func amplified(table string, id, user, items int) record {
	return maxwell("d."+table, "insert", fmt.Sprintf(`{"id":%d,"user":%d,"pad":%q,"items":[%s0]}`, id, user, strings.Repeat("x", 2000), strings.Repeat("0,", items)))
}

// countWrites routes an input, checks the size and the ranges of each batch, and counts the writes by record, route, reason and size.
func (h *harness) countWrites(input *Input, writes map[string]int) (batches int) {
	h.Helper()
	ranges, nextOffset, ended := input.Ranges, input.Ranges[0].From, false
	err := h.Split(h.Context(), input, h.state, func(p Batch) error {
		if batches++; ended || len(p.Data) > 2*batchBytes {
			h.Fatalf("batch %d has %d bytes, and follows the last: %t", batches, len(p.Data), ended)
		}
		for _, r := range p.Ranges {
			// In these inputs the epoch of a position is its offset.
			if r.From != nextOffset || r.Partition != ranges[0].Partition || int64(r.Epoch) != r.Until {
				h.Fatalf("range %v follows %d within %v", r, nextOffset, ranges[0])
			}
			if nextOffset = r.Until; nextOffset == ranges[0].Until {
				ranges = ranges[1:]
			}
		}
		ended = p.Last
		if err := wire.CheckWrites(p.Writes, p.Data); err != nil {
			return err
		}
		for _, w := range Unpack(p.Writes, p.Data) {
			w.parts.Next()
			writes[fmt.Sprint(w.Offset, w.Destination.Route, w.Destination.GetDeadLetter().GetReason(), len(w.parts.Next()))]++
		}
		wire.Release(p.Data)
		return nil
	})
	if err != nil || !ended || len(ranges) > 0 {
		h.Fatalf("error %v, with the ranges %v left", err, ranges)
	}
	return batches
}

func TestARecordsWritesDoNotDependOnItsNeighbours(t *testing.T) {
	for seed := range uint64(5) {
		rng := rand.New(rand.NewPCG(seed, 0))
		together, alone := newHarness(t, amplifyingRoutes), newHarness(t, amplifyingRoutes)
		together.state.sets["S"] = map[string]bool{"t0": true, "t1": true, "t3": true}
		alone.state.sets = together.state.sets
		input, got, want, offset := &Input{}, map[string]int{}, map[string]int{}, int64(0)
		for partition := range int32(12) {
			r := &flowv1.Range{Topic: "maxwell", Partition: partition, From: offset}
			input.Ranges = append(input.Ranges, r)
			for range rng.IntN(6) {
				in := amplified(fmt.Sprint("t", rng.IntN(1+int(partition)/2)), int(offset), rng.IntN(10), rng.IntN(1500))
				entry := InputRecord{Offset: offset, Epoch: int32(offset + 1), Value: []byte(in.value)}
				input.Add(entry)
				single := &Input{Ranges: []*flowv1.Range{{Topic: r.Topic, Partition: partition, From: offset}}}
				single.Add(entry)
				alone.countWrites(single, want)
				offset += 1 + rng.Int64N(2)
			}
			offset++
			r.Until, r.Epoch = offset, int32(offset)
		}
		if batches := together.countWrites(input, got); batches < 3 || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("seed %d: %d batches with\n%v, want\n%v", seed, batches, got, want)
		}
		gotStats, wantStats := together.stats.Snapshot(), alone.stats.Snapshot()
		if gotStats.Batches = wantStats.Batches; gotStats.String() != wantStats.String() {
			t.Errorf("seed %d: the counts are\n%v, want\n%v", seed, gotStats, wantStats)
		}
	}
}

func TestRouteRecordsKeepsTheRecordIndexesAcrossBatches(t *testing.T) {
	h := newHarness(t, `- {name: items, each: row.items, select: {pad: row.pad}, kafka: {topic: out}}`)
	var records []Record
	for i := range 120 { // Together, the outputs of these records are larger than maxRecordOutput.
		records = append(records, Record{Source: mark.Partition{Topic: "maxwell"}, Offset: int64(i), Value: []byte(amplified("t", i, 0, 999).value)})
	}
	counts := make([]int, len(records))
	err := h.RouteRecords(t.Context(), records, h.state, func(record int, w Write) {
		if w.Offset == int64(record) && w.Destination.GetKafka() != nil {
			counts[record]++
		}
	})
	if err != nil || slices.Min(counts) != 1000 || slices.Max(counts) != 1000 {
		t.Errorf("outputs by record: %v, error %v", counts, err)
	}
}

func TestTooLargeRecordIsADeadLetterWithoutTheRecord(t *testing.T) {
	h := newHarness(t, `- {name: r, kafka: {topic: out}}`)
	for value, cause := range map[string]string{
		recordbatch.TooLarge: "64 MiB", strings.Repeat(" ", recordbatch.MaxRecordBytes) + "{}": "64 MiB", recordbatch.BeyondLimit: "256 MiB",
	} {
		h.expect(event(value), "dead  RECORD_TOO_LARGE without the record")
		h.expectDetail(cause)
	}
}

func TestCanalMessageOfTooManyRowsIsALetter(t *testing.T) {
	h := newHarness(t, `- {name: r, kafka: {topic: out}}`)
	h.expect(canal("INSERT", "null", "["+strings.Repeat("{},", 1_000_000)+"{}]", "null"), "dead  INVALID_MESSAGE")
	h.expectDetail("more than 1000000 rows")
}

func TestAMostlyEmptyBatchHoldsNoLargeBuffer(t *testing.T) {
	h := newHarness(t, `- {name: few, when: "row.n == 1", kafka: {topic: out}}`)
	_, data, err := h.splitOneBatch(inputOf([]record{event(`{"n":1}`), event(`{"n":2,"pad":"` + strings.Repeat("x", 300_000) + `"}`)}))
	if err != nil || string(data) != `{"n":1}` || cap(data) > 8<<10 {
		t.Errorf("%q has a buffer of %d bytes: %v", data, cap(data), err)
	}
}

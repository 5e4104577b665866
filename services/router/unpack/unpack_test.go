package unpack

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
	"github.com/shunt-cdc/shunt/services/router/route"
)

const batchBytes = 256 << 10

// randomStretch makes committed, aborted and plain batches from an offset on, and returns the entries that they must give.
func randomStretch(rng *rand.Rand, from int64) (s *flowv1.PartitionData, data []byte, want []route.InputRecord) {
	s = &flowv1.PartitionData{Topic: "t", From: from, Until: max(from-rng.Int64N(3), 0)}
	for s.Until <= from || rng.IntN(4) > 0 {
		b := stored.Batch{First: s.Until, Last: s.Until, Codec: stored.Codecs[rng.IntN(len(stored.Codecs))], Producer: rng.Int64N(2)}
		aborted, size := b.Producer > 0 && rng.IntN(2) == 0, []int{2, 3000, batchBytes}[rng.IntN(3)]
		for range rng.IntN(3 + batchBytes/2/(size+50)) {
			r := stored.Record{Offset: b.Last, Key: [][]byte{nil, {}, []byte("k")}[rng.IntN(3)], Value: bytes.Repeat([]byte{byte(b.Last)}, rng.IntN(size))}
			b.Records, b.Last = append(b.Records, r), b.Last+1+rng.Int64N(2)
			if !aborted && r.Offset >= from {
				want = append(want, route.InputRecord{Offset: r.Offset, Timestamp: stored.Epoch + r.Offset, Key: r.Key, Value: r.Value})
			}
		}
		data, s.Until = append(data, b.Bytes()...), b.Last+1
		if aborted {
			s.Aborted = append(s.Aborted, &flowv1.AbortedTransaction{ProducerId: b.Producer, FirstOffset: b.First})
		}
		if b.Producer > 0 {
			data, s.Until = append(data, stored.Marker(s.Until, b.Producer, !aborted).Bytes()...), s.Until+1
		}
		if s.Until <= from { // A broker starts with the batch that holds the offset.
			data, s.Aborted = nil, nil
		}
	}
	s.Size = uint32(len(data))
	return s, data, want
}

func unpackAll(u *Unpacker, fetched *flowv1.Fetched, data []byte) (batches []*Input, err error) {
	last, err := u.Unpack(fetched, data, batchBytes, func(b *Input) error {
		batches = append(batches, b)
		return nil
	})
	return append(batches, last), err
}

func sameEntry(a, b route.InputRecord) bool {
	return a.Offset == b.Offset && a.Timestamp == b.Timestamp && bytes.Equal(a.Key, b.Key) && (a.Key == nil) == (b.Key == nil) && bytes.Equal(a.Value, b.Value)
}

// walk checks the batches' limits and that their ranges leave no gap.
func walk(t *testing.T, batches []*Input) (entries []route.InputRecord, frontier int64) {
	t.Helper()
	for _, b := range batches {
		if len(b.Records) > batchRecords || b.Bytes > batchBytes && len(b.Records) > 1 {
			t.Fatalf("a batch has %d records in %d bytes", len(b.Records), b.Bytes)
		}
		rest := b.Records
		for _, r := range b.Ranges {
			if r.From != frontier || slices.ContainsFunc(rest[:r.Count], func(e route.InputRecord) bool { return e.Offset < r.From || e.Offset >= r.Until }) {
				t.Fatalf("range %v follows %d, or lacks its entries", r, frontier)
			}
			entries, rest, frontier = append(entries, rest[:r.Count]...), rest[r.Count:], r.Until
		}
	}
	return entries, frontier
}

func TestExactlyTheCommittedRecordsComeOut(t *testing.T) {
	for seed := range uint64(8) {
		rng, u := rand.New(rand.NewPCG(seed, 0)), New()
		var held []*Input // All requests are in flight at once, so that any sharing of memory shows.
		var want []route.InputRecord
		var end int64
		for range 4 {
			var stretches []*flowv1.PartitionData
			var data []byte
			for range 1 + rng.IntN(2) {
				s, stored, entries := randomStretch(rng, end)
				stretches, data, want, end = append(stretches, s), append(data, stored...), append(want, entries...), s.Until
			}
			batches, err := unpackAll(u, &flowv1.Fetched{Partitions: stretches}, data)
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			held = append(held, batches...)
		}
		if got, reached := walk(t, held); reached != end || !slices.EqualFunc(got, want, sameEntry) {
			t.Fatalf("seed %d: %d of %d entries, up to %d of %d", seed, len(got), len(want), reached, end)
		}
		for _, b := range held {
			b.Release()
		}
	}
}

func TestNothingIsSkippedAtADamagedBatch(t *testing.T) {
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.SnappyCompression()} {
		middle := stored.Of(2, "c", "d")
		middle.Codec = codec
		before, sound, after := stored.Of(0, "a", "b").Bytes(), middle.Bytes(), stored.Of(4, "e").Bytes()
		const offsetEnd, epochAt, epochEnd = 8, 12, 16 // The checksum covers neither.
		for at := offsetEnd; at < len(sound); at++ {
			if at >= epochAt && at < epochEnd {
				continue
			}
			data := slices.Concat(before, sound, after)
			data[len(before)+at] ^= 0x41
			batches, err := unpackAll(New(), &flowv1.Fetched{Partitions: []*flowv1.PartitionData{{Topic: "t", Until: 5, Size: uint32(len(data))}}}, data)
			if entries, reached := walk(t, batches); len(entries) != 2 || reached != 2 || !strings.Contains(fmt.Sprint(err), "t/0 cannot be read from offset 2") {
				t.Fatalf("byte %d: %d entries up to %d, error %v", at, len(entries), reached, err)
			}
		}
	}
}

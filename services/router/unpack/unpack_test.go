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

const maxInputBytes = 256 << 10

// randomPartitionData makes committed, aborted and non-transactional record batches from an offset on.
// It also returns the records that Unpack must find in them.
func randomPartitionData(rng *rand.Rand, from int64) (s *flowv1.PartitionData, data []byte, want []route.InputRecord) {
	s = &flowv1.PartitionData{Topic: "t", From: from, Until: max(from-rng.Int64N(3), 0)}
	for s.Until <= from || rng.IntN(4) > 0 {
		b := stored.Batch{First: s.Until, Last: s.Until, Codec: stored.Codecs[rng.IntN(len(stored.Codecs))], Producer: rng.Int64N(2)}
		aborted, size := b.Producer > 0 && rng.IntN(2) == 0, []int{2, 3000, maxInputBytes}[rng.IntN(3)]
		for range rng.IntN(3 + maxInputBytes/2/(size+50)) {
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
		if s.Until <= from { // A broker starts with the record batch that holds the offset.
			data, s.Aborted = nil, nil
		}
	}
	s.Size = uint32(len(data))
	return s, data, want
}

func unpackAll(u *Unpacker, fetched *flowv1.Fetched, data []byte) (inputs []*Input, err error) {
	last, err := u.Unpack(fetched, data, maxInputBytes, func(b *Input) error {
		inputs = append(inputs, b)
		return nil
	})
	return append(inputs, last), err
}

func sameRecord(a, b route.InputRecord) bool {
	return a.Offset == b.Offset && a.Timestamp == b.Timestamp && bytes.Equal(a.Key, b.Key) && (a.Key == nil) == (b.Key == nil) && bytes.Equal(a.Value, b.Value)
}

// checkInputs checks that the inputs keep their limits, and that their ranges leave no gap.
// It returns their records, and the offset at which the last range ends.
func checkInputs(t *testing.T, inputs []*Input) (records []route.InputRecord, end int64) {
	t.Helper()
	for _, b := range inputs {
		if len(b.Records) > maxInputRecords || b.Bytes > maxInputBytes && len(b.Records) > 1 {
			t.Fatalf("an input has %d records in %d bytes", len(b.Records), b.Bytes)
		}
		rest := b.Records
		for _, r := range b.Ranges {
			if r.From != end || slices.ContainsFunc(rest[:r.Count], func(e route.InputRecord) bool { return e.Offset < r.From || e.Offset >= r.Until }) {
				t.Fatalf("range %v follows %d, or lacks its records", r, end)
			}
			records, rest, end = append(records, rest[:r.Count]...), rest[r.Count:], r.Until
		}
	}
	return records, end
}

func TestExactlyTheCommittedRecordsComeOut(t *testing.T) {
	for seed := range uint64(8) {
		rng, u := rand.New(rand.NewPCG(seed, 0)), New()
		var inFlight []*Input // All fetches are in flight at once, so that any sharing of memory shows.
		var want []route.InputRecord
		var end int64
		for range 4 {
			var partitions []*flowv1.PartitionData
			var data []byte
			for range 1 + rng.IntN(2) {
				s, partitionData, records := randomPartitionData(rng, end)
				partitions, data, want, end = append(partitions, s), append(data, partitionData...), append(want, records...), s.Until
			}
			inputs, err := unpackAll(u, &flowv1.Fetched{Partitions: partitions}, data)
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			inFlight = append(inFlight, inputs...)
		}
		if got, reached := checkInputs(t, inFlight); reached != end || !slices.EqualFunc(got, want, sameRecord) {
			t.Fatalf("seed %d: %d of %d records, up to %d of %d", seed, len(got), len(want), reached, end)
		}
		for _, b := range inFlight {
			b.Release()
		}
	}
}

func TestNothingIsSkippedAtADamagedRecordBatch(t *testing.T) {
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.SnappyCompression()} {
		middle := stored.Of(2, "c", "d")
		middle.Codec = codec
		before, intact, after := stored.Of(0, "a", "b").Bytes(), middle.Bytes(), stored.Of(4, "e").Bytes()
		const offsetEnd, epochAt, epochEnd = 8, 12, 16 // The checksum covers neither.
		for at := offsetEnd; at < len(intact); at++ {
			if at >= epochAt && at < epochEnd {
				continue
			}
			data := slices.Concat(before, intact, after)
			data[len(before)+at] ^= 0x41
			inputs, err := unpackAll(New(), &flowv1.Fetched{Partitions: []*flowv1.PartitionData{{Topic: "t", Until: 5, Size: uint32(len(data))}}}, data)
			if records, reached := checkInputs(t, inputs); len(records) != 2 || reached != 2 || !strings.Contains(fmt.Sprint(err), "t/0 cannot be read from offset 2") {
				t.Fatalf("byte %d: %d records up to %d, error %v", at, len(records), reached, err)
			}
		}
	}
}

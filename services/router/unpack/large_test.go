package unpack

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
)

// withZstdHeader returns a function that replaces a zstd frame's header: its flags, and the
// fields after the flags, which rest makes. The frame's blocks and checksum stay.
func withZstdHeader(flags byte, rest func(plain []byte) []byte) func(plain, compressed []byte) []byte {
	return func(plain, compressed []byte) []byte {
		var h zstd.Header
		if err := h.Decode(compressed); err != nil {
			panic(err)
		}
		return slices.Concat(compressed[:4], []byte{flags | compressed[4]&0x04}, rest(plain), compressed[h.HeaderSize:])
	}
}

var codecs = map[string]struct {
	stored.Batch
	// maxMiB is how much Unpack may allocate while it skips a record of 64 MiB.
	maxMiB uint64
}{
	"none":        {stored.Batch{}, 8},
	"gzip":        {stored.Batch{Codec: kgo.GzipCompression()}, 8},
	"lz4":         {stored.Batch{Codec: kgo.Lz4Compression()}, 24},
	"zstd":        {stored.Batch{Codec: kgo.ZstdCompression()}, 32},
	"Java snappy": {stored.Batch{Codec: kgo.SnappyCompression(), Recode: func(plain, _ []byte) []byte { return xerial.Encode(nil, plain) }}, 8},
	"raw snappy":  {stored.Batch{Codec: kgo.SnappyCompression()}, 140},
	"zstd with a window of 2 TiB": {stored.Batch{
		Codec: kgo.ZstdCompression(), Recode: withZstdHeader(0, func([]byte) []byte { return []byte{0xf8} }),
	}, 280},
	"zstd in a single segment": {stored.Batch{
		Codec: kgo.ZstdCompression(), Recode: withZstdHeader(0xe0, func(plain []byte) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(len(plain))) }),
	}, 150},
}

func allocatedMiB(do func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return (after.TotalAlloc - before.TotalAlloc) >> 20
}

func fetchOf(until int64, data []byte, aborted ...*flowv1.AbortedTransaction) *flowv1.Fetched {
	return &flowv1.Fetched{Partitions: []*flowv1.PartitionData{{Topic: "t", Until: until, Size: uint32(len(data)), Aborted: aborted}}}
}

func valuesOf(t *testing.T, fetched *flowv1.Fetched, data []byte) (values []string) {
	t.Helper()
	inputs, err := unpackAll(New(), fetched, data)
	unpacked, end := checkInputs(t, inputs)
	if err != nil || end != fetched.Partitions[0].Until {
		t.Fatalf("read up to %d, error %v", end, err)
	}
	for _, e := range unpacked {
		values = append(values, string(e.Value))
	}
	return values
}

func TestTooLargeRecordIsSkippedAndItsNeighboursAreKept(t *testing.T) {
	records := stored.Of(0, "a", strings.Repeat("x", recordbatch.MaxRecordBytes), "c")
	for name, c := range codecs {
		c.Last, c.Records = records.Last, records.Records
		data := c.Bytes()
		var got []string
		allocated := allocatedMiB(func() { got = valuesOf(t, fetchOf(3, data), data) })
		if !slices.Equal(got, []string{"a", recordbatch.TooLarge, "c"}) || allocated > c.maxMiB {
			t.Errorf("%s: got %.20q with %d MiB", name, got, allocated)
		}
	}
}

func TestRecordsThatSpanBuffersComeOutWhole(t *testing.T) {
	want := []string{strings.Repeat("abc", 700_000), "", strings.Repeat("defgh", 1_000_000), "i"}
	records := stored.Of(0, want...)
	for name, c := range codecs {
		c.Last, c.Records = records.Last, records.Records
		if data := c.Bytes(); !slices.Equal(valuesOf(t, fetchOf(4, data), data), want) {
			t.Errorf("%s: the values differ", name)
		}
	}
}

func TestAbortedRecordBatchIsNotDecompressed(t *testing.T) {
	aborted := stored.Of(0, "a")
	aborted.Producer, aborted.Codec, aborted.Recode = 1, kgo.ZstdCompression(), func(_, _ []byte) []byte { return []byte("not zstd") }
	data := slices.Concat(aborted.Bytes(), stored.Marker(1, 1, false).Bytes(), stored.Of(2, "b").Bytes())
	if got := valuesOf(t, fetchOf(3, data, &flowv1.AbortedTransaction{ProducerId: 1}), data); !slices.Equal(got, []string{"b"}) {
		t.Errorf("got %q", got)
	}
}

func TestFalseSizeIsAnErrorThatTakesNoMemory(t *testing.T) {
	for name, b := range map[string]stored.Batch{
		"snappy": {Codec: kgo.SnappyCompression(), Recode: func(_, compressed []byte) []byte { return append(binary.AppendUvarint(nil, 2<<30), compressed[1:]...) }},
		"zstd":   {Codec: kgo.ZstdCompression(), Recode: withZstdHeader(0xc0, func([]byte) []byte { return binary.LittleEndian.AppendUint64([]byte{0x50}, 2<<30) })},
	} {
		b.Last, b.Records = 0, stored.Of(0, "a").Records
		data := b.Bytes()
		var err error
		if allocated := allocatedMiB(func() { _, err = unpackAll(New(), fetchOf(1, data), data) }); err == nil || allocated > 16 {
			t.Errorf("%s: took %d MiB, error %v", name, allocated, err)
		}
	}
}

func TestFirstInputIsEmittedBeforeTheRestIsDecompressed(t *testing.T) {
	small := strings.Repeat("x", 100)
	for name, shape := range map[string]struct{ recordBatches, records int }{"many record batches": {100, 5000}, "many records": {1, 500_000}} {
		var data []byte
		for i := range shape.recordBatches {
			b := stored.Of(int64(i*shape.records), slices.Repeat([]string{small}, shape.records)...)
			b.Codec = kgo.GzipCompression()
			data = append(data, b.Bytes()...)
		}
		stop := errors.New("stop")
		var err error
		allocated := allocatedMiB(func() {
			_, err = New().Unpack(fetchOf(500_000, data), data, maxInputBytes, func(*Input) error { return stop })
		})
		if !errors.Is(err, stop) || allocated > 8 {
			t.Errorf("%s: took %d MiB, error %v", name, allocated, err)
		}
	}
}

func TestRangesEndWithTheEpochOfTheirLastRecord(t *testing.T) {
	half := strings.Repeat("x", maxInputBytes/2+1)
	first, second := stored.Of(0, half), stored.Of(1, half, half)
	first.LeaderEpoch, second.LeaderEpoch = 3, 4
	data := append(first.Bytes(), second.Bytes()...)
	fetched := fetchOf(3, data)
	fetched.Partitions[0].Epoch = 9
	inputs, err := unpackAll(New(), fetched, data)
	var got []int32
	for _, b := range inputs {
		got = append(got, b.Ranges[0].Epoch)
	}
	if err != nil || !slices.Equal(got, []int32{4, 5, 9}) {
		t.Errorf("epochs %v, error %v", got, err)
	}
}

func TestFetchWithoutPartitionsGivesOneEmptyInput(t *testing.T) {
	if inputs, err := unpackAll(New(), &flowv1.Fetched{}, nil); err != nil || len(inputs) != 1 || len(inputs[0].Ranges) > 0 {
		t.Errorf("got %v, error %v", inputs, err)
	}
}

func oldMessage(offset int64, codec kgo.CompressionCodecType, value []byte) []byte {
	m := kmsg.MessageV1{Offset: offset, Magic: 1, Attributes: int8(codec), Value: value}
	encoded := m.AppendTo(nil)
	m.MessageSize, m.CRC = int32(len(encoded)-recordbatch.LengthEnd), int32(crc32.ChecksumIEEE(encoded[recordbatch.MagicAt:]))
	return m.AppendTo(nil)
}

func TestFormatBeforeRecordBatchesIsRead(t *testing.T) {
	compressor, _ := kgo.DefaultCompressor(kgo.GzipCompression())
	inner, codec := compressor.Compress(&bytes.Buffer{}, append(oldMessage(0, 0, []byte("b")), oldMessage(1, 0, []byte("c"))...))
	data := append(oldMessage(0, 0, []byte("a")), oldMessage(2, codec, inner)...)
	if got := valuesOf(t, fetchOf(3, data), data); !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Errorf("got %q", got)
	}
}

// Whatever bytes follow a valid header, Unpack returns an error or the same records as franz-go.
func FuzzRecords(f *testing.F) {
	for i, codec := range stored.Codecs {
		b := stored.Of(0, "a", "", "ccc")
		b.Codec, b.Recode = codec, func(_, compressed []byte) []byte { f.Add(uint8(i), compressed); return compressed }
		b.Bytes()
	}
	f.Fuzz(func(t *testing.T, codec uint8, records []byte) {
		b := stored.Of(0, "a", "", "ccc")
		b.Codec, b.Recode = stored.Codecs[int(codec)%len(stored.Codecs)], func(_, _ []byte) []byte { return records }
		data := b.Bytes()
		inputs, err := unpackAll(New(), fetchOf(3, data), bytes.Clone(data))
		unpacked, _ := checkInputs(t, inputs)
		if err != nil {
			return
		}
		want, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: data}, wholeDecompressor{&recordbatch.Reader{}}, nil)
		for i, r := range want.Records {
			if e := unpacked[i]; e.Offset != r.Offset || e.Timestamp != r.Timestamp.UnixMilli() || !bytes.Equal(e.Key, r.Key) || !bytes.Equal(e.Value, r.Value) {
				t.Fatalf("record %v, want %v", e, r)
			}
		}
	})
}

func TestCutPartitionDataLeavesOutTheRestOfItsLastRecordBatch(t *testing.T) {
	data := stored.Of(0, "a", "b", "c").Bytes()
	fetched := fetchOf(2, data)
	if _, err := unpackAll(New(), fetched, slices.Clone(data)); err == nil {
		t.Error("a record beyond partition data that is not cut gave no error")
	}
	fetched.Partitions[0].Cut = true
	if got := valuesOf(t, fetched, data); !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("got %q", got)
	}
}

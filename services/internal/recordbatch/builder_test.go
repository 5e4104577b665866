package recordbatch

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// randomField returns a null, empty, compressible or incompressible field of at most the given size.
func randomField(rng *rand.Rand, maxBytes int) []byte {
	field := make([]byte, rng.IntN(1+rng.IntN(1+maxBytes)))
	switch rng.IntN(8) {
	case 0:
		return nil
	case 1:
		return []byte{}
	case 2: // The largest record that the limit allows.
		field = make([]byte, maxBytes)
		fallthrough
	case 3, 4:
		for i := range field {
			field[i] = byte(rng.Uint32())
		}
	}
	return field
}

// franz-go's consumer is the reference: it checks each CRC, and decodes every codec and both framings of snappy.
func TestBuiltRecordBatchesKeepTheLimitAndReadBackTheSame(t *testing.T) {
	codecs := []kgo.CompressionCodec{kgo.SnappyCompression(), kgo.NoCompression(), kgo.GzipCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		codec, maxBytes := codecs[max(int(seed%8)-3, 0)], []int{512, 70 << 10, 300 << 10}[seed%3]
		compressor, err := NewCompressor(codec)
		if err != nil {
			t.Fatal(err)
		}
		builder := NewBuilder(compressor, Limit{maxBytes, seed%5 == 0})
		sentAt, plainBytes, records := time.UnixMilli(1e12+rng.Int64N(1e6)), 0, 0
		var log []byte
		var sequence int32
		finish := func() {
			batch := builder.Finish()
			if len(batch) > maxBytes {
				t.Fatalf("seed %d: a record batch has %d bytes, and the limit is %d", seed, len(batch), maxBytes)
			}
			if seed%5 == 0 && records > 1 && plainBytes > maxBytes {
				t.Fatalf("seed %d: a record batch has %d bytes without compression, and the limit is %d", seed, plainBytes, maxBytes)
			}
			plainBytes, records = 0, 0
			binary.BigEndian.PutUint64(batch, uint64(sequence)) // The offset that a broker would assign.
			sequence = Complete(batch, Producer{ID: 7, Epoch: 3}, sequence, sentAt)
			log = append(log, batch...)
			wire.Release(batch)
		}
		var want []*kgo.Record
		for offset := range int64(120) {
			r := &kgo.Record{Offset: offset, Timestamp: sentAt, Key: randomField(rng, 4)}
			// A record takes at most 100 bytes beside its key, value and headers, as the Kafka sink assumes.
			r.Value = randomField(rng, []int{300, maxBytes - 104}[rng.IntN(10)/9])
			var headers Headers
			for range rng.IntN(3) * min(1, 300/(len(r.Value)+1)) {
				r.Headers = append(r.Headers, kgo.RecordHeader{Key: "h", Value: randomField(rng, 9)})
				headers.Add("h", r.Headers[len(r.Headers)-1].Value)
			}
			for !builder.Append(r.Key, r.Value, &headers) {
				finish()
			}
			want, plainBytes, records = append(want, r), plainBytes+len(r.Value), records+1
		}
		finish()
		read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: log}, kgo.DefaultDecompressor(), nil)
		if read.Err != nil || len(read.Records) != len(want) {
			t.Fatalf("seed %d: read %d of %d records: %v", seed, len(read.Records), len(want), read.Err)
		}
		for i, got := range read.Records {
			w := want[i]
			sameHeaders := len(got.Headers)+len(w.Headers) == 0 || reflect.DeepEqual(got.Headers, w.Headers)
			if got.Offset != w.Offset || !got.Timestamp.Equal(w.Timestamp) || !reflect.DeepEqual(got.Key, w.Key) || (got.Value == nil) != (w.Value == nil) ||
				!bytes.Equal(got.Value, w.Value) || !sameHeaders || got.ProducerID != 7 || got.ProducerEpoch != 3 {
				t.Fatalf("seed %d: record %d differs", seed, i)
			}
		}
	}
}

func TestSequenceNumbersWrapAsKafkasDo(t *testing.T) {
	builder := NewBuilder(&Compressor{}, Limit{Bytes: 1000})
	for range 3 {
		builder.Append(nil, nil, &Headers{})
	}
	if next := Complete(builder.Finish(), Producer{}, math.MaxInt32-1, time.Now()); next != 1 {
		t.Errorf("the next sequence number is %d, want 1", next)
	}
}

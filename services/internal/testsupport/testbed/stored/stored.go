// Package stored makes record batches as a broker stores them, for tests.
package stored

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Codecs lists every compression that a producer may use.
var Codecs = []kgo.CompressionCodec{kgo.NoCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(), kgo.GzipCompression()}

// Batch is a record batch that covers the offsets from First to Last. Its records may leave
// gaps, as after compaction.
type Batch struct {
	First, Last int64
	Records     []Record
	Codec       kgo.CompressionCodec
	// Producer is the producer id. It is above 0 for a record batch of a transaction.
	Producer int64
	// LeaderEpoch is the epoch of the leader that stored the record batch.
	LeaderEpoch int32
	// Recode, if set, returns the bytes to store after the header. It gets the encoded records
	// twice: uncompressed, and compressed with Codec.
	Recode func(plain, compressed []byte) []byte
	marker bool
}

// Record is one record of a Batch. Its timestamp is Epoch + Offset.
type Record struct {
	Offset     int64
	Key, Value []byte
}

// Epoch is the timestamp of offset 0.
const Epoch = 1_700_000_000_000

// Of returns a record batch of values without keys, starting at the offset first.
func Of(first int64, values ...string) Batch {
	b := Batch{First: first, Last: first + int64(len(values)) - 1}
	for i, value := range values {
		b.Records = append(b.Records, Record{Offset: first + int64(i), Value: []byte(value)})
	}
	return b
}

// Marker returns the control record batch that commits or aborts a producer's transaction.
func Marker(offset, producer int64, commit bool) Batch {
	key := make([]byte, 4)
	if commit {
		key[3] = 1
	}
	return Batch{First: offset, Last: offset, Producer: producer, marker: true, Records: []Record{{offset, key, make([]byte, 6)}}}
}

// Bytes encodes the record batch.
func (b Batch) Bytes() []byte {
	const transactional, control, lengthEnd, crcEnd = 0x10, 0x20, 12, 21
	out := kmsg.RecordBatch{
		FirstOffset: b.First, Magic: 2, LastOffsetDelta: int32(b.Last - b.First), NumRecords: int32(len(b.Records)),
		FirstTimestamp: Epoch + b.First, MaxTimestamp: Epoch + b.Last, ProducerID: b.Producer, PartitionLeaderEpoch: b.LeaderEpoch,
	}
	for _, r := range b.Records {
		record := kmsg.Record{OffsetDelta: int32(r.Offset - b.First), TimestampDelta64: r.Offset - b.First, Key: r.Key, Value: r.Value}
		body := record.AppendTo(nil)[1:] // A length of 0 takes one byte.
		out.Records = append(binary.AppendVarint(out.Records, int64(len(body))), body...)
	}
	plain := out.Records
	if compressor, _ := kgo.DefaultCompressor(b.Codec); compressor != nil && len(b.Records) > 0 {
		var codec kgo.CompressionCodecType
		out.Records, codec = compressor.Compress(&bytes.Buffer{}, out.Records)
		out.Attributes = int16(codec)
	}
	if b.Recode != nil {
		out.Records = b.Recode(plain, out.Records)
	}
	if b.Producer > 0 {
		out.Attributes |= transactional
	}
	if b.marker {
		out.Attributes |= control
	}
	encoded := out.AppendTo(nil)
	out.Length, out.CRC = int32(len(encoded)-lengthEnd), int32(crc32.Checksum(encoded[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return out.AppendTo(nil)
}

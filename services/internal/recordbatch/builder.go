package recordbatch

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/wire"
)

const (
	// blockBytes is the size of a snappy block before compression. A block of this
	// size is compressed while it is in the CPU's cache, and snappy never refers back further.
	blockBytes = 64 << 10
	// blockOverhead is the most by which a block can grow: its size prefix, and snappy's own headers for data that does not compress.
	blockOverhead = 16
	// xerialHeader is xerialPrefix, the version of the framing, and the oldest version that can read the framing.
	xerialHeader = xerialPrefix + "\x00\x00\x00\x01\x00\x00\x00\x01"
)

// Compressor compresses the record batches of several Builders. It belongs to one goroutine.
type Compressor struct {
	// snappy is compressed block by block, with the framing of Java's producer. A broker
	// reads that framing with small reused buffers, but needs a new buffer for each record batch without it.
	snappy bool
	// whole compresses a whole record batch with any other codec. It is nil for no compression.
	whole   kgo.Compressor
	scratch bytes.Buffer
}

// NewCompressor returns a Compressor for a codec.
func NewCompressor(codec kgo.CompressionCodec) (*Compressor, error) {
	if codec == kgo.SnappyCompression() {
		return &Compressor{snappy: true}, nil
	}
	whole, err := kgo.DefaultCompressor(codec)
	return &Compressor{whole: whole}, err
}

// Headers is the headers of one record, in Kafka's encoding.
type Headers struct {
	count   int
	encoded []byte
}

// Add appends a header. A nil value is null.
func (h *Headers) Add(name string, value []byte) {
	h.count++
	h.encoded = appendField(append(binary.AppendVarint(h.encoded, int64(len(name))), name...), value)
}

// Set replaces the headers with a copy of other, and reuses the memory.
func (h *Headers) Set(other *Headers) {
	h.count, h.encoded = other.count, append(h.encoded[:0], other.encoded...)
}

// Builder builds the record batches of one partition, one record batch at a time. Its buffers come from wire's pool.
type Builder struct {
	compressor *Compressor
	limit      Limit
	// out has room for the header, and then the snappy blocks so far. staged has the records that are not compressed yet.
	out, staged []byte
	// The sizes that the buffers reached for the last record batch. The next buffers start with these sizes.
	lastOut, lastStaged int

	// records counts the current record batch's records, and recordBytes is their size before compression.
	records     int32
	recordBytes int
}

// Limit is the largest record batch that a topic takes.
type Limit struct {
	// Bytes is the topic's max.message.bytes.
	Bytes int
	// Recompressed says that the broker may store a record batch with another codec, or with none. The
	// broker applies the limit to the result too, so the record batch must fit even without compression.
	Recompressed bool
}

// NewBuilder returns a Builder of record batches that are within the limit.
func NewBuilder(compressor *Compressor, limit Limit) *Builder {
	return &Builder{compressor: compressor, limit: limit}
}

// Empty says whether the current record batch has no record.
func (b *Builder) Empty() bool { return b.records == 0 }

// HeldBytes returns how much memory the Builder's buffers take.
func (b *Builder) HeldBytes() int { return cap(b.out) + cap(b.staged) }

// Append adds a record, and copies its bytes. A nil key or value is null.
//
// If the record batch has no room for the record, Append adds nothing and returns false.
// An empty record batch takes any record, so the caller must refuse a record that exceeds the limit on its own.
func (b *Builder) Append(key, value []byte, headers *Headers) bool {
	const attributesAndTimestampBytes = 2
	length := attributesAndTimestampBytes + varintLen(int64(b.records)) + fieldLen(key) + fieldLen(value) + varintLen(int64(headers.count)) + len(headers.encoded)
	size := varintLen(int64(length)) + length
	if b.limit.Recompressed && b.records > 0 && HeaderBytes+recompressedBound(b.recordBytes+size) > b.limit.Bytes {
		return false
	}
	if b.compressor.snappy && len(b.staged)+size > blockBytes && b.records > 0 {
		if !b.fitsCompressed(len(b.staged)) {
			return false
		}
		b.compressStaged()
	}
	if b.records > 0 && !b.fitsCompressed(len(b.staged)+size) {
		return false
	}
	if len(b.staged)+size > cap(b.staged) {
		b.staged = grow(b.staged, max(len(b.staged)+size, b.lastStaged))
	}
	// A record's attributes are unused, and its timestamp is the record batch's.
	s := append(binary.AppendVarint(b.staged, int64(length)), 0, 0)
	s = binary.AppendVarint(s, int64(b.records))
	s = appendField(appendField(s, key), value)
	b.staged = append(binary.AppendVarint(s, int64(headers.count)), headers.encoded...)
	b.records, b.recordBytes = b.records+1, b.recordBytes+size
	return true
}

// recompressedBound is the most that any codec makes of records of this size. Data that does not compress grows by the codec's headers.
func recompressedBound(size int) int { return size + size/100 + 64 }

// fitsCompressed says whether the record batch stays within the limit if it gets that many more bytes, even if those bytes do not compress.
func (b *Builder) fitsCompressed(size int) bool {
	return max(len(b.out), HeaderBytes+len(xerialHeader))+size+(size/blockBytes+1)*blockOverhead <= b.limit.Bytes
}

// compressStaged turns the staged records into snappy blocks.
func (b *Builder) compressStaged() {
	if b.out == nil {
		b.out = append(newRecordBatch(b.lastOut), xerialHeader...)
	}
	scratch := &b.compressor.scratch
	scratch.Grow(blockBytes + blockOverhead)
	for rest := b.staged; len(rest) > 0; rest = rest[min(len(rest), blockBytes):] {
		block := s2.EncodeSnappy(scratch.AvailableBuffer(), rest[:min(len(rest), blockBytes)])
		b.out = append(binary.BigEndian.AppendUint32(grow(b.out, len(b.out)+4+len(block)), uint32(len(block))), block...)
	}
	b.lastStaged, b.staged = blockBytes, b.staged[:0]
}

// Finish returns the current record batch, which must not be empty, and starts a new one.
// The caller must call Complete on the result before sending it, and may give it to wire.Release afterwards.
func (b *Builder) Finish() []byte {
	codec := kgo.CodecSnappy
	stagedBytes := len(b.staged)
	if b.out != nil {
		stagedBytes = blockBytes
	} else {
		b.lastOut = min(b.lastOut, HeaderBytes+stagedBytes) // This record batch may be much smaller than the last one.
	}
	// Only a single record within a few bytes of the limit can fail this test. That record stays uncompressed.
	if b.out != nil || b.compressor.snappy && b.fitsCompressed(len(b.staged)) {
		b.compressStaged()
	} else {
		var records []byte
		records, codec = b.compressor.compressWhole(b.staged)
		b.out = append(newRecordBatch(HeaderBytes+len(records)), records...)
	}
	batch := b.out
	writeHeader(batch, codec, b.records)
	wire.Release(b.staged)
	*b = Builder{compressor: b.compressor, limit: b.limit, lastOut: min(len(batch), maxSizeHint), lastStaged: min(stagedBytes, maxSizeHint)}
	return batch
}

// maxSizeHint bounds the first size of a buffer, so that one large record batch does not make the next one take much memory.
const maxSizeHint = 256 << 10

// compressWhole returns the records unchanged if compression does not make them smaller. The result is valid until the next call.
func (c *Compressor) compressWhole(records []byte) ([]byte, kgo.CompressionCodecType) {
	if c.whole != nil {
		c.scratch.Reset()
		if compressed, codec := c.whole.Compress(&c.scratch, records); codec != kgo.CodecError && len(compressed) < len(records) {
			return compressed, codec
		}
	}
	return records, kgo.CodecNone
}

// newRecordBatch returns a buffer with at least the given capacity, which has room for a header and nothing else yet.
func newRecordBatch(capacity int) []byte {
	return wire.Buffer(max(capacity, HeaderBytes))[:HeaderBytes]
}

// grow returns a buffer with the same content and at least the given capacity.
func grow(buffer []byte, capacity int) []byte {
	if capacity <= cap(buffer) {
		return buffer
	}
	grown := append(wire.Buffer(max(capacity, 2*cap(buffer))), buffer...)
	wire.Release(buffer)
	return grown
}

func varintLen(n int64) int { return (bits.Len64(uint64(n<<1^n>>63)|1) + 6) / 7 }

// fieldLen is the size that appendField adds. The length of a null field, -1, takes one byte, as 0 does.
func fieldLen(field []byte) int { return varintLen(int64(len(field))) + len(field) }

func appendField(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

// Package recordbatch reads the records of a Kafka record batch in bounded memory, however large they are
// once decompressed.
//
// Start with Reader, in recordbatch.go. decompress.go has the codecs, whole.go decompresses a whole record
// batch for a franz-go client, and layout.go describes the header.
package recordbatch

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
)

// MaxRecordBytes is the largest decompressed size of a source record, including its key and headers.
const MaxRecordBytes = 64 << 20

// These placeholders replace the value of a record that was not read. Neither is valid in any source format.
const (
	// TooLarge is for a record of more than MaxRecordBytes.
	TooLarge = "\x00shunt:too large"
	// BeyondLimit is for a record that lies past the limit of Reader.Decompress.
	BeyondLimit = "\x00shunt:beyond limit"
)

// prefixBytes is the largest total size of a record's first fields: its length, attributes, timestamp and
// offset.
const prefixBytes = binary.MaxVarintLen32 + 1 + binary.MaxVarintLen64 + binary.MaxVarintLen32

var errDamaged = errors.New("a record is damaged")

// Record is a record without its headers. The deltas are relative to the first offset and the first timestamp
// of the record batch.
type Record struct {
	OffsetDelta    int32
	TimestampDelta int64
	// A nil key or value is null.
	Key, Value []byte
	// encoded is the whole record in Kafka's encoding, or nil if the record was not read.
	encoded []byte
}

// Reader reads one record batch at a time, and reuses its buffers for the next. The zero value is ready.
type Reader struct {
	decompressor
	// pendingSkip is the size of the last record, if that record was not read. Its bytes are decompressed and
	// discarded only if the caller asks for another record.
	pendingSkip int
}

// Reset starts reading a record batch. records is the data that follows the record batch's header.
func (r *Reader) Reset(records []byte, codec kgo.CompressionCodecType) error {
	r.pendingSkip = 0
	return r.reset(records, codec)
}

// Release drops the reader's references to the record batch, and frees the buffer if it has grown large.
func (r *Reader) Release() { r.release() }

// Decompressed returns how many bytes the current record batch has been decompressed to so far.
func (r *Reader) Decompressed() int { return r.total }

// Next reads the next record. Its key and value are valid only until the next call. Next returns io.EOF at
// the end of the record batch. A record larger than MaxRecordBytes gets no key, and the value TooLarge.
func (r *Reader) Next(record *Record) error { return r.next(record, MaxRecordBytes) }

// next is Next with another limit: a record larger than maxBytes gets no key, and the value BeyondLimit.
func (r *Reader) next(record *Record, maxBytes int) error {
	if r.pendingSkip > 0 {
		if err := r.discard(r.pendingSkip); err != nil {
			return err
		}
		r.pendingSkip = 0
	}
	if err := r.fill(prefixBytes); err != nil {
		return err
	}
	if len(r.unread) == 0 {
		return io.EOF
	}
	length, used := kbin.Varint(r.unread)
	if used <= 0 || length < 0 {
		return errDamaged
	}
	size, fits := used+int(length), int(length) <= min(maxBytes, MaxRecordBytes)
	if fits {
		if err := r.fill(size); err != nil {
			return err
		}
		if len(r.unread) < size {
			return errDamaged
		}
	}
	fields := kbin.Reader{Src: r.unread[used:min(size, len(r.unread))]}
	fields.Int8() // The attributes are unused.
	record.TimestampDelta, record.OffsetDelta = fields.Varlong(), fields.Varint()
	switch {
	case fits:
		record.Key, record.Value = fields.VarintBytes(), fields.VarintBytes()
		record.encoded, r.unread = r.unread[:size], r.unread[size:]
	case length > MaxRecordBytes:
		record.Key, record.Value, record.encoded, r.pendingSkip = nil, []byte(TooLarge), nil, size
	default:
		record.Key, record.Value, record.encoded, r.pendingSkip = nil, []byte(BeyondLimit), nil, size
	}
	if !fields.Ok() {
		return errDamaged
	}
	return nil
}

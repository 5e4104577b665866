// Package recordbatch reads the records of a Kafka record batch in bounded
// memory, however large they are once decompressed.
package recordbatch

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
)

// MaxRecordBytes is the most that a source record may take decompressed, with its key and headers.
const MaxRecordBytes = 64 << 20

// These stand in for the value of a record that was not read. Neither is valid in any source format.
const (
	// TooLarge is for a record of more than MaxRecordBytes.
	TooLarge = "\x00shunt:too large"
	// BeyondLimit is for a record that lies past the limit of Reader.Decompress.
	BeyondLimit = "\x00shunt:beyond limit"
)

// prefixBytes is the most that a record's length, attributes, timestamp and offset take.
const prefixBytes = binary.MaxVarintLen32 + 1 + binary.MaxVarintLen64 + binary.MaxVarintLen32

var errDamaged = errors.New("a record is damaged")

// Record is a record without its headers. The deltas count from its batch's first offset and timestamp.
type Record struct {
	OffsetDelta    int32
	TimestampDelta int64
	// A nil key or value is null.
	Key, Value []byte
	// encoded is the record as its batch holds it, or nil if it was not read.
	encoded []byte
}

// Reader reads one batch at a time, and keeps its buffers between them. The zero value is ready.
type Reader struct {
	decompressor
	// pendingSkip is the size of a record that was not read. It is passed over only if another record is asked for.
	pendingSkip int
}

// Reset begins a batch, given what follows its header.
func (r *Reader) Reset(records []byte, codec kgo.CompressionCodecType) error {
	r.pendingSkip = 0
	return r.reset(records, codec)
}

// Release lets go of the batch, and of any large buffer that it needed.
func (r *Reader) Release() { r.release() }

// Decompressed returns how many of the batch's bytes have been decompressed so far.
func (r *Reader) Decompressed() int { return r.total }

// Next reads a record, whose bytes are good until the next call. It returns io.EOF at the batch's end.
// A record that is too large has no key, and the value TooLarge.
func (r *Reader) Next(record *Record) error { return r.next(record, MaxRecordBytes) }

// next leaves a record of more than room bytes unread.
func (r *Reader) next(record *Record, room int) error {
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
	size, fits := used+int(length), int(length) <= min(room, MaxRecordBytes)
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

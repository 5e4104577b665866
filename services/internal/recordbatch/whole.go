package recordbatch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// MaxDecompressedBytes is how many decompressed bytes of one record batch are kept for a franz-go client, which
// cannot take the records one at a time.
const MaxDecompressedBytes = 256 << 20

var errOldFormatTooLarge = fmt.Errorf("a batch in the format before Kafka 0.11 holds more than %d MiB", MaxRecordBytes>>20)

// Decompress returns all records of a record batch in Kafka's encoding, as a kgo.Decompressor does. A record
// keeps only its offset and timestamp if it is larger than MaxRecordBytes, or if it would make the result
// larger than limit. Its value is then TooLarge or BeyondLimit.
func (r *Reader) Decompress(compressed []byte, codec kgo.CompressionCodecType, limit int) (records []byte, err error) {
	if err := r.Reset(compressed, codec); err != nil {
		return nil, err
	}
	if err := r.fill(1); err != nil {
		return nil, err
	}
	// The formats before Kafka 0.11 begin with a 64-bit offset, whose first byte is 0. A record in the
	// current format begins with its length, which is never 0.
	if len(r.unread) > 0 && r.unread[0] == 0 {
		return r.readOldFormat()
	}
	records = make([]byte, 0, min(len(r.unread), limit))
	for record := (Record{}); ; {
		switch err := r.next(&record, limit-len(records)); {
		case errors.Is(err, io.EOF):
			return records, nil
		case err != nil:
			return nil, err
		case record.encoded != nil:
			records = append(records, record.encoded...)
		default:
			placeholder := kmsg.Record{OffsetDelta: record.OffsetDelta, TimestampDelta64: record.TimestampDelta, Value: record.Value}
			fields := placeholder.AppendTo(nil)[1:] // Drops the length field, which is 0 and takes one byte.
			records = append(binary.AppendVarint(records, int64(len(fields))), fields...)
		}
	}
}

// readOldFormat returns all decompressed data of a record batch in a format from before Kafka 0.11. It fails
// if the data is larger than MaxRecordBytes.
func (r *Reader) readOldFormat() ([]byte, error) {
	for r.decompressMore != nil && len(r.unread) <= MaxRecordBytes {
		if err := r.fill(min(2*len(r.unread), MaxRecordBytes+1)); err != nil {
			return nil, err
		}
	}
	if len(r.unread) > MaxRecordBytes {
		return nil, errOldFormatTooLarge
	}
	return bytes.Clone(r.unread), nil
}

package unpack

import (
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/router/route"
)

var errDamaged = errors.New("a record batch is damaged")

// readPartition adds the committed records of the current partition's data, and
// checks that its record batches cover the offsets that the fetch states.
func (u *Unpacker) readPartition(data []byte) error {
	aborted, next := newAbortedTransactions(u.partition.Aborted), u.partition.From
	for len(data) > 0 {
		size, whole := recordbatch.Size(data)
		if !whole || size <= recordbatch.MagicAt {
			return errDamaged
		}
		var end int64
		var err error
		if data[recordbatch.MagicAt] == 2 {
			end, err = u.readRecordBatch(data[:size], aborted)
		} else {
			end, err = u.readOldFormat(data[:size])
		}
		if err != nil {
			return err
		}
		data, next = data[size:], max(next, end)
	}
	if next < u.partition.Until || next > u.partition.Until && !u.partition.Cut {
		return errDamaged
	}
	return nil
}

// readRecordBatch adds a record batch's committed records, and returns the offset after the record batch.
func (u *Unpacker) readRecordBatch(data []byte, aborted abortedTransactions) (end int64, err error) {
	var b kmsg.RecordBatch
	if b.ReadFrom(data) != nil || b.NumRecords < 0 {
		return 0, errDamaged
	}
	if uint32(b.CRC) != recordbatch.Checksum(data) {
		return 0, errors.New("a record batch does not match its crc")
	}
	end = b.FirstOffset + int64(b.LastOffsetDelta) + 1
	control, isAborted := b.Attributes&recordbatch.ControlBit != 0, b.Attributes&recordbatch.TransactionalBit != 0 && aborted.contains(&b)
	// Two kinds of record batch are decoded: data that is not aborted, and a marker that may end
	// an aborted transaction. Aborted data and all other markers are skipped.
	if end <= u.partition.From || b.NumRecords == 0 || control != isAborted {
		return end, nil
	}
	if err := u.records.Reset(b.Records, kgo.CompressionCodecType(b.Attributes&recordbatch.CodecBits)); err != nil {
		return 0, decodeError(err)
	}
	var r recordbatch.Record
	epoch := int32(mark.EpochOf(b.PartitionLeaderEpoch))
	for range b.NumRecords {
		if err := u.records.Next(&r); err != nil {
			return 0, decodeError(err)
		}
		if control {
			aborted.applyMarker(b.ProducerID, r.Key)
			break
		}
		timestamp := b.FirstTimestamp + r.TimestampDelta
		if b.Attributes&recordbatch.AppendTimeBit != 0 {
			timestamp = b.MaxTimestamp
		}
		if err := u.addRecord(route.InputRecord{Offset: b.FirstOffset + int64(r.OffsetDelta), Timestamp: timestamp, Epoch: epoch, Key: r.Key, Value: r.Value}); err != nil {
			return 0, err
		}
	}
	return end, nil
}

// decodeError describes an error of the record decoder.
func decodeError(cause error) error {
	if errors.Is(cause, io.EOF) {
		return errors.New("a record batch holds fewer records than it says")
	}
	return fmt.Errorf("decoding a record batch: %w", cause)
}

// readOldFormat does what readRecordBatch does, for a message in the formats before Kafka 0.11. franz-go decodes those formats.
func (u *Unpacker) readOldFormat(data []byte) (end int64, err error) {
	read, end := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: u.partition.From},
		&kmsg.FetchResponseTopicPartition{RecordBatches: data}, wholeDecompressor{&u.records}, nil)
	for _, r := range read.Records {
		if err := u.addRecord(route.InputRecord{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}); err != nil {
			return 0, err
		}
	}
	return end, read.Err
}

// wholeDecompressor decompresses a message in one piece, up to recordbatch.MaxDecompressedBytes.
type wholeDecompressor struct{ reader *recordbatch.Reader }

// Decompress implements kgo.Decompressor.
func (d wholeDecompressor) Decompress(compressed []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	return d.reader.Decompress(compressed, codec, recordbatch.MaxDecompressedBytes)
}

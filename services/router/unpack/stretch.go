package unpack

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// crcEnd is where a record batch's CRC ends, and the bytes that the CRC covers begin.
const crcEnd = 21

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("a record batch is damaged")
)

// readStretch adds the committed records of the stretch in hand.
func (u *Unpacker) readStretch(stored []byte) error {
	aborted, next := newAborts(u.stretch.Aborted), u.stretch.From
	for len(stored) > 0 {
		size, whole := recordbatch.Size(stored)
		if !whole || size <= recordbatch.MagicAt {
			return errDamaged
		}
		var end int64
		var err error
		if stored[recordbatch.MagicAt] == 2 {
			end, err = u.readBatch(stored[:size], aborted)
		} else {
			end, err = u.readOldFormat(stored[:size])
		}
		if err != nil {
			return err
		}
		stored, next = stored[size:], max(next, end)
	}
	if next < u.stretch.Until || next > u.stretch.Until && !u.stretch.Cut {
		return errDamaged
	}
	return nil
}

// readBatch adds a record batch's committed records, and returns the offset after the batch.
func (u *Unpacker) readBatch(stored []byte, aborted aborts) (end int64, err error) {
	var b kmsg.RecordBatch
	if b.ReadFrom(stored) != nil || b.NumRecords < 0 {
		return 0, errDamaged
	}
	if uint32(b.CRC) != crc32.Checksum(stored[crcEnd:], castagnoli) {
		return 0, errors.New("a record batch does not match its crc")
	}
	end = b.FirstOffset + int64(b.LastOffsetDelta) + 1
	control, isAborted := b.Attributes&recordbatch.ControlBit != 0, b.Attributes&recordbatch.TransactionalBit != 0 && aborted.covers(&b)
	// Of the markers, only one that may end an aborted transaction is read.
	if end <= u.stretch.From || b.NumRecords == 0 || control != isAborted {
		return end, nil
	}
	if err := u.records.Reset(b.Records, kgo.CompressionCodecType(b.Attributes&recordbatch.CodecBits)); err != nil {
		return 0, unreadable(err)
	}
	var r recordbatch.Record
	epoch := int32(mark.EpochOf(b.PartitionLeaderEpoch))
	for range b.NumRecords {
		if err := u.records.Next(&r); err != nil {
			return 0, unreadable(err)
		}
		if control {
			aborted.noteMarker(b.ProducerID, r.Key)
			break
		}
		timestamp := b.FirstTimestamp + r.TimestampDelta
		if b.Attributes&recordbatch.AppendTimeBit != 0 {
			timestamp = b.MaxTimestamp
		}
		if err := u.add(route.InputRecord{Offset: b.FirstOffset + int64(r.OffsetDelta), Timestamp: timestamp, Epoch: epoch, Key: r.Key, Value: r.Value}); err != nil {
			return 0, err
		}
	}
	return end, nil
}

func unreadable(cause error) error {
	if errors.Is(cause, io.EOF) {
		return errors.New("a record batch holds fewer records than it says")
	}
	return fmt.Errorf("decoding a record batch: %w", cause)
}

// readOldFormat is readBatch for a message of the formats before Kafka 0.11, which franz-go decodes.
func (u *Unpacker) readOldFormat(stored []byte) (end int64, err error) {
	read, end := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: u.stretch.From},
		&kmsg.FetchResponseTopicPartition{RecordBatches: stored}, wholeDecompressor{&u.records}, nil)
	for _, r := range read.Records {
		if err := u.add(route.InputRecord{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}); err != nil {
			return 0, err
		}
	}
	return end, read.Err
}

type wholeDecompressor struct{ reader *recordbatch.Reader }

// Decompress implements kgo.Decompressor.
func (d wholeDecompressor) Decompress(compressed []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	return d.reader.Decompress(compressed, codec, recordbatch.MaxWholeBytes)
}

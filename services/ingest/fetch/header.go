package fetch

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
)

// recordBatchHeader is what the ingest knows of one record batch without decompressing it.
type recordBatchHeader struct {
	// size is the size of the whole record batch in bytes, as Kafka stores it.
	size int
	// nextOffset is the first offset after the record batch.
	nextOffset  int64
	leaderEpoch int32
	codec       int16
	// firstTimestamp is the timestamp of the record at baseOffset, or NoRecord or UnknownTimestamp.
	baseOffset, firstTimestamp int64
	// maxTimestamp is the greatest timestamp of the records, or 0. It is 0 for a transaction marker, whose
	// timestamp is the broker's time and says nothing about the records.
	maxTimestamp int64
}

// readHeader reads the header of the first record batch in data. whole is false if the broker has cut that
// record batch short.
func readHeader(data []byte) (h recordBatchHeader, whole bool) {
	size, whole := recordbatch.Size(data)
	if !whole {
		return h, false
	}
	// In the formats before Kafka 0.11 (magic 0 and 1), the first field is the last offset, so the values set
	// here are already right. Data in no valid format is passed on too, and the router refuses it.
	offset := int64(binary.BigEndian.Uint64(data))
	h = recordBatchHeader{size: size, nextOffset: offset + 1, leaderEpoch: noEpoch, baseOffset: offset, firstTimestamp: UnknownTimestamp}
	var b kmsg.RecordBatch
	if data[recordbatch.MagicAt] != 2 || b.ReadFrom(data[:size]) != nil {
		return h, true
	}
	h.nextOffset, h.leaderEpoch, h.codec = h.nextOffset+int64(b.LastOffsetDelta), b.PartitionLeaderEpoch, b.Attributes&recordbatch.CodecBits
	if b.Attributes&recordbatch.ControlBit == 0 {
		h.maxTimestamp = b.MaxTimestamp
	}
	switch {
	case b.Attributes&recordbatch.ControlBit != 0 || b.NumRecords == 0:
		h.firstTimestamp = NoRecord
	case b.Attributes&recordbatch.AppendTimeBit != 0:
		h.firstTimestamp = b.MaxTimestamp
	// The header has the first record's timestamp only if compaction has neither removed records nor replaced
	// the timestamp by a delete horizon.
	case b.Attributes&recordbatch.DeleteHorizonBit == 0 && b.NumRecords == b.LastOffsetDelta+1 && b.FirstTimestamp >= 0:
		h.firstTimestamp = b.FirstTimestamp
	}
	return h, true
}

// noEpoch is Kafka's value for an unknown leader epoch.
const noEpoch = -1

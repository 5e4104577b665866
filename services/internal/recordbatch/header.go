package recordbatch

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The byte positions of the header's fields, in the format of Kafka 0.11 and later. The CRC covers everything from attributesAt on.
const (
	leaderEpochAt     = 12
	crcAt             = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	firstTimestampAt  = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	firstSequenceAt   = 53
	recordCountAt     = 57
	// HeaderBytes is the size of the header.
	HeaderBytes = 61
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum computes the CRC of a whole record batch.
func Checksum(batch []byte) uint32 { return crc32.Checksum(batch[attributesAt:], castagnoli) }

// writeHeader fills in all of the header that Complete does not.
func writeHeader(batch []byte, codec kgo.CompressionCodecType, records int32) {
	const noLeaderEpoch = 0xFFFFFFFF
	binary.BigEndian.PutUint64(batch, 0) // The broker assigns the first offset.
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-LengthEnd))
	binary.BigEndian.PutUint32(batch[leaderEpochAt:], noLeaderEpoch)
	batch[MagicAt] = 2
	binary.BigEndian.PutUint16(batch[attributesAt:], uint16(codec))
	binary.BigEndian.PutUint32(batch[lastOffsetDeltaAt:], uint32(records-1))
	binary.BigEndian.PutUint32(batch[recordCountAt:], uint32(records))
}

// Producer identifies the writer of a record batch to the broker.
type Producer struct {
	ID            int64
	Epoch         int16
	Transactional bool
}

// Complete makes a Builder's record batch ready to send. All records get the time now as their timestamp. sequence is the
// sequence number of the first record. Complete returns the sequence number for the producer's next record batch in the same partition.
func Complete(batch []byte, p Producer, sequence int32, now time.Time) (next int32) {
	binary.BigEndian.PutUint64(batch[firstTimestampAt:], uint64(now.UnixMilli()))
	binary.BigEndian.PutUint64(batch[maxTimestampAt:], uint64(now.UnixMilli()))
	if p.Transactional {
		batch[attributesAt+1] |= TransactionalBit
	}
	binary.BigEndian.PutUint64(batch[producerIDAt:], uint64(p.ID))
	binary.BigEndian.PutUint16(batch[producerEpochAt:], uint16(p.Epoch))
	binary.BigEndian.PutUint32(batch[firstSequenceAt:], uint32(sequence))
	binary.BigEndian.PutUint32(batch[crcAt:], Checksum(batch))
	// After the largest 32-bit integer, sequence numbers start again at 0.
	return int32((uint32(sequence) + binary.BigEndian.Uint32(batch[recordCountAt:])) &^ (1 << 31))
}

package recordbatch

import "encoding/binary"

// The byte positions that are the same in record batches of every format. The length field counts the bytes
// after LengthEnd. The magic byte is the version of the format.
const (
	lengthAt  = 8
	LengthEnd = 12
	MagicAt   = 16
)

// The bits of a record batch's attributes.
const (
	CodecBits        = 0x07
	AppendTimeBit    = 0x08
	TransactionalBit = 0x10
	ControlBit       = 0x20
	DeleteHorizonBit = 0x40
)

// Size returns the size in bytes of the first record batch in data. whole is false if data ends in the middle
// of that record batch.
func Size(data []byte) (size int, whole bool) {
	if len(data) <= MagicAt {
		return 0, false
	}
	claimed := LengthEnd + int64(binary.BigEndian.Uint32(data[lengthAt:]))
	if claimed > int64(len(data)) {
		return 0, false
	}
	return int(claimed), true
}

package recordbatch

import "encoding/binary"

// The positions that batches of every format share. The magic byte is the number of the format.
const (
	lengthAt  = 8
	LengthEnd = 12
	MagicAt   = 16
)

// The bits of a batch's attributes.
const (
	CodecBits        = 0x07
	AppendTimeBit    = 0x08
	TransactionalBit = 0x10
	ControlBit       = 0x20
	DeleteHorizonBit = 0x40
)

// Size returns how many bytes the first batch of stored takes. whole is false if stored ends before that batch does.
func Size(stored []byte) (size int, whole bool) {
	if len(stored) <= MagicAt {
		return 0, false
	}
	claimed := LengthEnd + int64(binary.BigEndian.Uint32(stored[lengthAt:]))
	if claimed > int64(len(stored)) {
		return 0, false
	}
	return int(claimed), true
}

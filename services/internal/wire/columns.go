package wire

import flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"

// Null is the length of an absent key or value.
const Null = -1

// Packer appends byte strings to one pooled buffer, and records their lengths.
type Packer struct {
	Data    []byte
	Lengths []int32
}

// Add appends a byte string. A nil slice is stored as null, which differs from an empty string.
func (p *Packer) Add(part []byte) {
	if part == nil {
		p.Lengths = append(p.Lengths, Null)
		return
	}
	if need := len(p.Data) + len(part); need > cap(p.Data) {
		grown := append(Buffer(max(need, 2*cap(p.Data))), p.Data...)
		Release(p.Data)
		p.Data = grown
	}
	p.Data = append(p.Data, part...)
	p.Lengths = append(p.Lengths, int32(len(part)))
}

// Cursor reads back the byte strings that a Packer packed. It does not check the lengths, so call CheckWrites
// first on a received batch.
type Cursor struct {
	Data    []byte
	Lengths []int32
}

// Next returns the next byte string, or nil if it is null. The result points into Data.
func (c *Cursor) Next() []byte {
	n := c.Lengths[0]
	c.Lengths = c.Lengths[1:]
	switch n {
	case Null:
		return nil
	case 0:
		return []byte{}
	}
	part := c.Data[:n:n]
	c.Data = c.Data[n:]
	return part
}

// Timestamp returns the Kafka timestamp, in milliseconds, of the source record of a batch's i-th write. It
// returns 0 if the timestamp is unknown.
func Timestamp(b *flowv1.Writes, i int) int64 {
	if len(b.TimestampDeltas) == 0 {
		return 0
	}
	return max(b.BaseTimestamp+b.TimestampDeltas[i], 0)
}

// Package wire packs and checks the batches that the services exchange, and
// moves their bytes through gRPC without copying or allocating them.
//
// A batch's bytes have one owner at a time. Sending a request hands its data to
// gRPC, which recycles it. Whoever receives a request owns its data, and calls
// Release when done.
package wire

import flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"

// MaxMessageBytes is the size of the largest request on a pipeline's stream.
const MaxMessageBytes = 256 << 20

// MaxOutputBytes is how many bytes of outputs surely fit one such request, with all that describes them.
const MaxOutputBytes = MaxMessageBytes * 3 / 4

// Null is the length of an absent key or value.
const Null = -1

// Packer lays byte strings end to end.
type Packer struct {
	Data    []byte
	Lengths []int32
}

// Add appends a byte string. A nil one is null, which differs from an empty one.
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

// Cursor reads back what a Packer laid out. The lengths must have been checked.
type Cursor struct {
	Data    []byte
	Lengths []int32
}

// Next returns the next byte string, nil if it is null. It points into Data.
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

// Timestamp returns the Kafka timestamp, in milliseconds, of the record that gave a batch's i-th write. It is 0 if unknown.
func Timestamp(b *flowv1.Writes, i int) int64 {
	if len(b.TimestampDeltas) == 0 {
		return 0
	}
	return max(b.BaseTimestamp+b.TimestampDeltas[i], 0)
}

package unpack

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// largestArena bounds what one odd request makes the next ones reserve.
const largestArena = 8 << 20

// inflater decompresses a request's record batches end to end into one pooled buffer.
// What doesn't fit is left to the garbage collector, and the next request gets more room.
type inflater struct {
	library kgo.Decompressor
	arena   []byte
	// stored and inflated are the request's sizes, and ratio is that of the last one which was compressed.
	stored, inflated int
	ratio            float64
}

func newInflater() *inflater {
	f := &inflater{ratio: 4}
	f.library = kgo.DefaultDecompressor(f)
	return f
}

func (f *inflater) begin(stored int) { f.stored, f.inflated = stored, 0 }

// end gives up the buffer.
func (f *inflater) end() (arena []byte) {
	if f.inflated > 0 {
		f.ratio = float64(f.inflated) / float64(f.stored)
	}
	arena, f.arena = f.arena, nil
	return arena
}

// Decompress implements kgo.Decompressor.
func (f *inflater) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if f.arena == nil {
		f.arena = wire.Buffer(int(min(1.125*f.ratio*float64(f.stored), largestArena)))
	}
	room := f.arena[len(f.arena):cap(f.arena)]
	out, err := f.library.Decompress(src, codec)
	if f.inflated += len(out); len(out) > 0 && len(room) > 0 && &out[0] == &room[0] {
		f.arena = f.arena[:len(f.arena)+len(out)]
	}
	return out, err
}

// GetDecompressBytes implements kgo.PoolDecompressBytes.
func (f *inflater) GetDecompressBytes([]byte, kgo.CompressionCodecType) []byte {
	return f.arena[len(f.arena):]
}

// PutDecompressBytes implements kgo.PoolDecompressBytes.
func (*inflater) PutDecompressBytes([]byte) {}

// slab lends franz-go the records of one stretch.
type slab struct {
	records []kgo.Record
	// wanted is how many were asked for, which may be more than there are.
	wanted int
}

// GetRecords implements kgo.PoolRecords.
func (s *slab) GetRecords(n int) []kgo.Record {
	if s.wanted += n; s.wanted > len(s.records) {
		return make([]kgo.Record, n)
	}
	return s.records[s.wanted-n : s.wanted : s.wanted]
}

// PutRecords implements kgo.PoolRecords.
func (*slab) PutRecords([]kgo.Record) {}

func (s *slab) reset() {
	if s.wanted > len(s.records) && len(s.records) < batchRecords {
		s.records = make([]kgo.Record, min(2*s.wanted, batchRecords))
	} else {
		clear(s.records[:min(s.wanted, len(s.records))]) // They would keep their buffers alive.
	}
	s.wanted = 0
}

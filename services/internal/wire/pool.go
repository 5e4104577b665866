package wire

import (
	"math/bits"
	"sync"
)

// Pool recycles byte buffers in powers of two. Unlike gRPC's own it doesn't
// clear them: every user overwrites what it takes. It is a mem.BufferPool.
var Pool pool

// Sizes outside these are left to the garbage collector.
const (
	smallestClass = 11 // 2 KiB
	largestClass  = 23 // 8 MiB
)

type pool struct {
	classes [largestClass + 1]sync.Pool
}

// Get returns a buffer of the given length, with arbitrary contents.
func (p *pool) Get(length int) *[]byte {
	class := max(bits.Len(uint(max(length, 1)-1)), smallestClass)
	if class > largestClass {
		return new(make([]byte, length))
	}
	if buffer, ok := p.classes[class].Get().(*[]byte); ok {
		*buffer = (*buffer)[:length]
		return buffer
	}
	return new(make([]byte, length, 1<<class))
}

// Put takes back a buffer, from Get or from anywhere else.
func (p *pool) Put(buffer *[]byte) {
	if class := bits.Len(uint(cap(*buffer))) - 1; class >= smallestClass && class <= largestClass {
		p.classes[class].Put(buffer)
	}
}

// Buffer returns an empty buffer with room for size bytes.
func Buffer(size int) []byte { return (*Pool.Get(size))[:0] }

// Release recycles a buffer. Nothing may refer to its bytes afterwards.
func Release(buffer []byte) { Pool.Put(&buffer) }

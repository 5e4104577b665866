package wire

import (
	"math/bits"
	"sync"
)

// Pool is a mem.BufferPool that recycles byte buffers, in size classes that are powers of two. Unlike gRPC's
// own pool it does not clear the buffers, because every user overwrites the bytes that it gets.
var Pool pool

// A class is the base-2 logarithm of a buffer's capacity. Buffers outside these classes are left to the
// garbage collector.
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

// Put recycles a buffer. The buffer need not come from Get.
func (p *pool) Put(buffer *[]byte) {
	if class := bits.Len(uint(cap(*buffer))) - 1; class >= smallestClass && class <= largestClass {
		p.classes[class].Put(buffer)
	}
}

// Buffer returns an empty buffer with room for size bytes.
func Buffer(size int) []byte { return (*Pool.Get(size))[:0] }

// Release recycles a buffer. Nothing may refer to its bytes afterwards.
func Release(buffer []byte) { Pool.Put(&buffer) }

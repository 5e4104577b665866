package recordbatch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// bufferBytes holds a usual batch whole. A buffer that has grown past keptBufferBytes is dropped after its batch.
	bufferBytes, keptBufferBytes = 2 << 20, 8 << 20
	// zstdWindowLog gives the largest window that zstd's own decoder takes by default, 128 MiB.
	zstdWindowLog = 27
	// Snappy's densest element copies 64 bytes and takes 3.
	snappyRatio = 22
	// Java's producer frames snappy: a header with this prefix, and then each block after its size.
	xerialPrefix, xerialHeaderBytes = "\x82SNAPPY\x00", 16
)

var errSnappy = errors.New("a snappy block is damaged")

// decompressor decompresses a batch only as far as it is read.
type decompressor struct {
	// unread is what has been decompressed and not yet consumed. It lies in buffer, unless the batch is not compressed.
	unread, buffer []byte
	// decompressMore appends the next bytes to a buffer that has room. It is nil after the last.
	decompressMore func([]byte) ([]byte, error)
	// total counts the batch's bytes that have been decompressed.
	total int

	compressed bytes.Reader
	gzip       gzip.Reader
	lz4        *lz4.Reader
	zstd       *zstd.Decoder
}

func (f *decompressor) reset(compressed []byte, codec kgo.CompressionCodecType) error {
	f.release()
	if codec == kgo.CodecNone {
		f.unread = compressed
		return nil
	}
	if f.buffer == nil {
		f.buffer = make([]byte, 0, bufferBytes)
	}
	f.compressed.Reset(compressed)
	switch codec {
	case kgo.CodecGzip:
		f.decompressMore = readFrom(&f.gzip)
		return f.gzip.Reset(&f.compressed)
	case kgo.CodecLz4:
		if f.lz4 == nil {
			f.lz4 = lz4.NewReader(nil)
		}
		f.lz4.Reset(&f.compressed)
		f.decompressMore = readFrom(f.lz4)
	case kgo.CodecSnappy:
		f.decompressMore = snappyBlocks(compressed)
	case kgo.CodecZstd:
		return f.resetZstd(compressed)
	default:
		return fmt.Errorf("unknown compression codec %d", codec)
	}
	return nil
}

func (f *decompressor) release() {
	f.unread, f.decompressMore, f.total = nil, nil, 0
	f.compressed.Reset(nil)
	if cap(f.buffer) > keptBufferBytes {
		f.buffer = nil
	}
}

// fill makes unread hold at least n bytes, or all that the batch has left.
func (f *decompressor) fill(n int) error {
	if len(f.unread) >= n || f.decompressMore == nil {
		return nil
	}
	f.buffer = append(f.buffer[:0], f.unread...)
	f.buffer = slices.Grow(f.buffer, max(n, bufferBytes)-len(f.buffer))
	var err error
	for len(f.buffer) < n && err == nil {
		before := len(f.buffer)
		f.buffer, err = f.decompressMore(f.buffer)
		f.total += len(f.buffer) - before
	}
	if f.unread = f.buffer; errors.Is(err, io.EOF) {
		f.decompressMore, err = nil, nil
	}
	return err
}

// discard consumes n bytes without holding them all.
func (f *decompressor) discard(n int) error {
	for n > len(f.unread) {
		if f.decompressMore == nil {
			return io.ErrUnexpectedEOF
		}
		n, f.unread = n-len(f.unread), nil
		if err := f.fill(1); err != nil {
			return err
		}
	}
	f.unread = f.unread[n:]
	return nil
}

func readFrom(r io.Reader) func([]byte) ([]byte, error) {
	return func(dst []byte) ([]byte, error) {
		n, err := r.Read(dst[len(dst):cap(dst)])
		return dst[:len(dst)+n], err
	}
}

// snappyBlocks decodes a block at a time. Without Java's framing a batch is one
// block, whose end may refer to its start, so that block is held whole.
func snappyBlocks(rest []byte) func([]byte) ([]byte, error) {
	framed := len(rest) >= xerialHeaderBytes && string(rest[:len(xerialPrefix)]) == xerialPrefix
	if framed {
		rest = rest[xerialHeaderBytes:]
	}
	return func(dst []byte) ([]byte, error) {
		if len(rest) == 0 {
			return dst, io.EOF
		}
		block := rest
		if rest = nil; framed {
			if len(block) < 4 || int64(binary.BigEndian.Uint32(block)) > int64(len(block)-4) {
				return dst, errSnappy
			}
			end := 4 + int(binary.BigEndian.Uint32(block))
			block, rest = block[4:end], block[end:]
		}
		size, err := s2.DecodedLen(block)
		if err != nil || size > max(snappyRatio*len(block), bufferBytes) {
			return dst, errSnappy
		}
		dst = slices.Grow(dst, size)
		if _, err := s2.Decode(dst[len(dst):len(dst)+size], block); err != nil {
			return dst, errSnappy
		}
		return dst[:len(dst)+size], nil
	}
}

// resetZstd decodes a batch at once if it fits the buffer, which is faster and needs no window.
func (f *decompressor) resetZstd(compressed []byte) (err error) {
	if f.zstd == nil {
		if f.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)); err != nil {
			return err
		}
	}
	if whole, err := f.zstd.DecodeAll(compressed, f.buffer[:0]); err == nil {
		f.unread, f.total = whole, len(whole)
		return nil
	}
	// This decoder is dropped with its window after the batch. It starts no goroutine, so it needs no Close.
	stream, err := zstd.NewReader(withBoundedWindow(compressed),
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false), zstd.WithDecoderMaxWindow(1<<zstdWindowLog))
	f.decompressMore = readFrom(stream)
	return err
}

// withBoundedWindow replaces a frame header that asks for too large a window.
// The frame then decodes unless it really refers that far back.
func withBoundedWindow(compressed []byte) io.Reader {
	var h zstd.Header
	if h.Decode(compressed) != nil || h.WindowSize <= 1<<zstdWindowLog && (!h.SingleSegment || h.FrameContentSize <= 1<<zstdWindowLog) {
		return bytes.NewReader(compressed)
	}
	// RFC 8878, section 3.1.1.1: the magic number, the flags, and the window's exponent less 10.
	const magicBytes, checksumFlag = 4, 0x04
	header := append(bytes.Clone(compressed[:magicBytes]), compressed[magicBytes]&checksumFlag, (zstdWindowLog-10)<<3)
	return io.MultiReader(bytes.NewReader(header), bytes.NewReader(compressed[h.HeaderSize:]))
}

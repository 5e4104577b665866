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
	// bufferBytes is large enough for a typical decompressed record batch. A buffer that has grown past
	// keptBufferBytes is not reused for the next record batch.
	bufferBytes, keptBufferBytes = 2 << 20, 8 << 20
	// zstdWindowLog is the base-2 logarithm of 128 MiB, the largest window that zstd's reference decoder
	// accepts by default.
	zstdWindowLog = 27
	// snappyRatio bounds how much a valid snappy block can grow. Snappy's densest element encodes 64 bytes in
	// 3.
	snappyRatio = 22
	// Java's producer uses xerial framing for snappy: a header that starts with this prefix, and then blocks
	// that each start with their size.
	xerialPrefix, xerialHeaderBytes = "\x82SNAPPY\x00", 16
)

var errSnappy = errors.New("a snappy block is damaged")

// decompressor decompresses a record batch piece by piece, only as far as the records are read.
type decompressor struct {
	// unread has the bytes that are decompressed but not consumed yet. It points into buffer, or into the
	// record batch itself if that is not compressed.
	unread, buffer []byte
	// decompressMore appends the next decompressed bytes to a buffer that has spare capacity. It is nil once
	// everything has been decompressed.
	decompressMore func([]byte) ([]byte, error)
	// total is how many bytes the record batch has been decompressed to so far.
	total int

	compressed bytes.Reader
	gzip       gzip.Reader
	lz4        *lz4.Reader
	zstd       *zstd.Decoder
}

func (d *decompressor) reset(compressed []byte, codec kgo.CompressionCodecType) error {
	d.release()
	if codec == kgo.CodecNone {
		d.unread = compressed
		return nil
	}
	if d.buffer == nil {
		d.buffer = make([]byte, 0, bufferBytes)
	}
	d.compressed.Reset(compressed)
	switch codec {
	case kgo.CodecGzip:
		d.decompressMore = readFrom(&d.gzip)
		return d.gzip.Reset(&d.compressed)
	case kgo.CodecLz4:
		if d.lz4 == nil {
			d.lz4 = lz4.NewReader(nil)
		}
		d.lz4.Reset(&d.compressed)
		d.decompressMore = readFrom(d.lz4)
	case kgo.CodecSnappy:
		d.decompressMore = snappyBlocks(compressed)
	case kgo.CodecZstd:
		return d.resetZstd(compressed)
	default:
		return fmt.Errorf("unknown compression codec %d", codec)
	}
	return nil
}

func (d *decompressor) release() {
	d.unread, d.decompressMore, d.total = nil, nil, 0
	d.compressed.Reset(nil)
	if cap(d.buffer) > keptBufferBytes {
		d.buffer = nil
	}
}

// fill decompresses until unread has at least n bytes, or until the record batch ends.
func (d *decompressor) fill(n int) error {
	if len(d.unread) >= n || d.decompressMore == nil {
		return nil
	}
	d.buffer = append(d.buffer[:0], d.unread...)
	d.buffer = slices.Grow(d.buffer, max(n, bufferBytes)-len(d.buffer))
	var err error
	for len(d.buffer) < n && err == nil {
		before := len(d.buffer)
		d.buffer, err = d.decompressMore(d.buffer)
		d.total += len(d.buffer) - before
	}
	if d.unread = d.buffer; errors.Is(err, io.EOF) {
		d.decompressMore, err = nil, nil
	}
	return err
}

// discard consumes n bytes, without holding all of them in memory at once.
func (d *decompressor) discard(n int) error {
	for n > len(d.unread) {
		if d.decompressMore == nil {
			return io.ErrUnexpectedEOF
		}
		n, d.unread = n-len(d.unread), nil
		if err := d.fill(1); err != nil {
			return err
		}
	}
	d.unread = d.unread[n:]
	return nil
}

// readFrom returns a decompressMore function that reads from r.
func readFrom(r io.Reader) func([]byte) ([]byte, error) {
	return func(dst []byte) ([]byte, error) {
		n, err := r.Read(dst[len(dst):cap(dst)])
		return dst[:len(dst)+n], err
	}
}

// snappyBlocks returns a decompressMore function that decodes one block in each call. Without xerial framing,
// the record batch is a single block. The end of a block may refer to its start, so each block is held in
// memory whole.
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

// resetZstd decodes the record batch in one step if the result fits the buffer, which is faster and needs no
// window. Otherwise it sets up a streaming decoder.
func (d *decompressor) resetZstd(compressed []byte) (err error) {
	if d.zstd == nil {
		if d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)); err != nil {
			return err
		}
	}
	if whole, err := d.zstd.DecodeAll(compressed, d.buffer[:0]); err == nil {
		d.unread, d.total = whole, len(whole)
		return nil
	}
	// The streaming decoder is not reused, so its window is freed after the record batch. It starts no
	// goroutine, so it needs no Close.
	stream, err := zstd.NewReader(withBoundedWindow(compressed),
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false), zstd.WithDecoderMaxWindow(1<<zstdWindowLog))
	d.decompressMore = readFrom(stream)
	return err
}

// withBoundedWindow returns a reader of compressed. If the frame header asks for a window that is too large,
// the reader has a header with the largest allowed window instead. The frame then decodes, unless its data
// really refers further back than that window.
func withBoundedWindow(compressed []byte) io.Reader {
	var h zstd.Header
	if h.Decode(compressed) != nil || h.WindowSize <= 1<<zstdWindowLog && (!h.SingleSegment || h.FrameContentSize <= 1<<zstdWindowLog) {
		return bytes.NewReader(compressed)
	}
	// RFC 8878, section 3.1.1.1: the magic number, the flags, and the window's exponent minus 10.
	const magicBytes, checksumFlag = 4, 0x04
	header := append(bytes.Clone(compressed[:magicBytes]), compressed[magicBytes]&checksumFlag, (zstdWindowLog-10)<<3)
	return io.MultiReader(bytes.NewReader(header), bytes.NewReader(compressed[h.HeaderSize:]))
}

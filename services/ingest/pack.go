package ingest

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// The ingest reads only the headers of Kafka's record batches. The records go
// to the router as they came, which is a fraction of their size.

// A parcel is full at about this size, decompressed.
const messageBytes = 448 << 10

// compressionRatio is what a batch is taken to grow by: with no codec, gzip, snappy, lz4 and zstd.
var compressionRatio = [recordbatch.CodecBits + 1]int{1, 8, 4, 4, 8}

// What a stretch has in place of its first record's timestamp.
const (
	NoRecord         = -1
	UnknownTimestamp = -2
)

// recordBatchHeader is what the ingest knows of one record batch.
type recordBatchHeader struct {
	size int
	// nextOffset is the offset after it.
	nextOffset  int64
	leaderEpoch int32
	codec       int16
	// firstTimestamp is the timestamp of its record at offset first.
	baseOffset, firstTimestamp int64
	// maxTimestamp is the greatest timestamp of its records, or 0. A marker has none, as it carries the broker's time.
	maxTimestamp int64
}

// readHeader reads the first batch of stored, unless the broker has cut it short.
func readHeader(stored []byte) (h recordBatchHeader, whole bool) {
	size, whole := recordbatch.Size(stored)
	if !whole {
		return h, false
	}
	// The formats before Kafka 0.11 begin with their last offset. The router refuses what is neither.
	offset := int64(binary.BigEndian.Uint64(stored))
	h = recordBatchHeader{size: size, nextOffset: offset + 1, leaderEpoch: noEpoch, baseOffset: offset, firstTimestamp: UnknownTimestamp}
	var b kmsg.RecordBatch
	if stored[recordbatch.MagicAt] != 2 || b.ReadFrom(stored[:size]) != nil {
		return h, true
	}
	h.nextOffset, h.leaderEpoch, h.codec = h.nextOffset+int64(b.LastOffsetDelta), b.PartitionLeaderEpoch, b.Attributes&recordbatch.CodecBits
	if b.Attributes&recordbatch.ControlBit == 0 {
		h.maxTimestamp = b.MaxTimestamp
	}
	switch {
	case b.Attributes&recordbatch.ControlBit != 0 || b.NumRecords == 0:
		h.firstTimestamp = NoRecord
	case b.Attributes&recordbatch.AppendTimeBit != 0:
		h.firstTimestamp = b.MaxTimestamp
	case b.Attributes&recordbatch.DeleteHorizonBit == 0 && b.NumRecords == b.LastOffsetDelta+1 && b.FirstTimestamp >= 0:
		h.firstTimestamp = b.FirstTimestamp
	}
	return h, true
}

// Cursor is where reading goes on in one partition.
type Cursor struct {
	mark.Partition
	TopicID [16]byte
	Offset  int64
	// LastEpoch is the leader epoch of the batch before next.
	LastEpoch int32
	// Each record that was written before readUntil, in milliseconds since 1970, lies below next.
	watermark int64
	// Limit, if not nil, is the offset at which reading stops.
	Limit *int64
	// Ahead, if not nil, is true while the partition waits for those that trail.
	Ahead *atomic.Bool
}

func (c *Cursor) suspended() bool {
	return c.reachesLimit(c.Offset) || c.Ahead != nil && c.Ahead.Load()
}

func (c *Cursor) reachesLimit(offset int64) bool { return c.Limit != nil && offset >= *c.Limit }

const noEpoch = -1

// Message is a request for the router.
type Message struct {
	*flowv1.Fetched
	Data []byte
	// FirstTimestamps has an entry for each stretch.
	FirstTimestamps []int64
}

// packer cuts one answer of a broker into parcels, whose stretches leave no gap.
type packer struct {
	messages []*Message
	// The parcel in hand, its stretches' bytes, and its guessed size.
	current        *Message
	pieces         [][]byte
	estimatedBytes int
	// backlog says that the source has more.
	backlog bool
}

// add takes a partition's whole batches, and moves its cursor past them.
func (p *packer) add(c *Cursor, answer *kmsg.FetchResponseTopicPartition) {
	// Which records an abort covers shows only from the markers before them, so such an answer stays whole.
	divisible := len(answer.AbortedTransactions) == 0
	stored, size, until, stamp := answer.RecordBatches, 0, c.Offset, int64(NoRecord)
	for {
		h, whole := readHeader(stored[size:])
		whole = whole && !c.reachesLimit(until)
		if until > c.Offset && (!whole || divisible && p.estimatedBytes >= messageBytes) {
			p.addPartitionData(c, until, stamp, stored[:size], answer.AbortedTransactions)
			stored, size, stamp = stored[size:], 0, NoRecord
		}
		if !whole {
			break
		}
		if size == 0 && p.estimatedBytes >= messageBytes {
			p.finishMessage()
		}
		if stamp == NoRecord && h.firstTimestamp != NoRecord {
			if stamp = h.firstTimestamp; h.baseOffset < c.Offset || !divisible {
				stamp = UnknownTimestamp
			}
		}
		size, p.estimatedBytes = size+h.size, p.estimatedBytes+h.size*compressionRatio[h.codec]
		if h.nextOffset > until {
			until, c.LastEpoch = h.nextOffset, h.leaderEpoch
			if h.maxTimestamp != 0 && !c.reachesLimit(until) {
				c.watermark = h.maxTimestamp
			}
		}
	}
	p.backlog = p.backlog || len(answer.RecordBatches) > 0 && !c.reachesLimit(c.Offset) && c.Offset < answer.LastStableOffset
}

func (p *packer) addPartitionData(c *Cursor, until, stamp int64, piece []byte, aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction) {
	s := &flowv1.PartitionData{Topic: c.Topic, Partition: c.Number, From: c.Offset, Until: until, Size: uint32(len(piece)), Epoch: int32(mark.EpochOf(c.LastEpoch))}
	if c.reachesLimit(until) {
		s.Until, s.Cut = *c.Limit, until > *c.Limit
	}
	for _, a := range aborted {
		s.Aborted = append(s.Aborted, &flowv1.AbortedTransaction{ProducerId: a.ProducerID, FirstOffset: a.FirstOffset})
	}
	if p.current == nil {
		p.current = &Message{Fetched: &flowv1.Fetched{Backlog: true, SameResponse: len(p.messages) > 0}}
	}
	p.current.Partitions, p.current.FirstTimestamps, p.pieces = append(p.current.Partitions, s), append(p.current.FirstTimestamps, stamp), append(p.pieces, piece)
	c.Offset = s.Until
}

func (p *packer) finishMessage() {
	if p.current == nil {
		return
	}
	size := 0
	for _, piece := range p.pieces {
		size += len(piece)
	}
	p.current.Data = wire.Buffer(size)
	for _, piece := range p.pieces {
		p.current.Data = append(p.current.Data, piece...)
	}
	p.messages = append(p.messages, p.current)
	p.current, p.pieces, p.estimatedBytes = nil, p.pieces[:0], 0
}

// finish returns the parcels.
func (p *packer) finish() []*Message {
	if p.finishMessage(); len(p.messages) > 0 {
		p.messages[len(p.messages)-1].Backlog = p.backlog
	}
	return p.messages
}

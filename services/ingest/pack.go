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
const parcelBytes = 448 << 10

// usualRatio is what a batch is taken to grow by: with no codec, gzip, snappy, lz4 and zstd.
var usualRatio = [recordbatch.CodecBits + 1]int{1, 8, 4, 4, 8}

// What a stretch has in place of its first record's timestamp.
const (
	noRecord     = -1
	unknownStamp = -2
)

// header is what the ingest knows of one record batch.
type header struct {
	size int
	// next is the offset after it.
	next  int64
	epoch int32
	codec int16
	// stamp is the timestamp of its record at offset first.
	first, stamp int64
	// newest is the greatest timestamp of its records, or 0. A marker has none, as it carries the broker's time.
	newest int64
}

// readHeader reads the first batch of stored, unless the broker has cut it short.
func readHeader(stored []byte) (h header, whole bool) {
	size, whole := recordbatch.Size(stored)
	if !whole {
		return h, false
	}
	// The formats before Kafka 0.11 begin with their last offset. The router refuses what is neither.
	offset := int64(binary.BigEndian.Uint64(stored))
	h = header{size: size, next: offset + 1, epoch: noEpoch, first: offset, stamp: unknownStamp}
	var b kmsg.RecordBatch
	if stored[recordbatch.MagicAt] != 2 || b.ReadFrom(stored[:size]) != nil {
		return h, true
	}
	h.next, h.epoch, h.codec = h.next+int64(b.LastOffsetDelta), b.PartitionLeaderEpoch, b.Attributes&recordbatch.CodecBits
	if b.Attributes&recordbatch.ControlBit == 0 {
		h.newest = b.MaxTimestamp
	}
	switch {
	case b.Attributes&recordbatch.ControlBit != 0 || b.NumRecords == 0:
		h.stamp = noRecord
	case b.Attributes&recordbatch.AppendTimeBit != 0:
		h.stamp = b.MaxTimestamp
	case b.Attributes&recordbatch.DeleteHorizonBit == 0 && b.NumRecords == b.LastOffsetDelta+1 && b.FirstTimestamp >= 0:
		h.stamp = b.FirstTimestamp
	}
	return h, true
}

// cursor is where reading goes on in one partition.
type cursor struct {
	mark.Partition
	topicID [16]byte
	next    int64
	// lastEpoch is the leader epoch of the batch before next.
	lastEpoch int32
	// Each record that was written before readUntil, in milliseconds since 1970, lies below next.
	readUntil int64
	// limit, if not nil, is the offset at which reading stops.
	limit *int64
	// leads, if not nil, is true while the partition waits for those that trail.
	leads *atomic.Bool
}

func (c *cursor) waits() bool { return c.reachesLimit(c.next) || c.leads != nil && c.leads.Load() }

func (c *cursor) reachesLimit(offset int64) bool { return c.limit != nil && offset >= *c.limit }

const noEpoch = -1

// parcel is a request for the router.
type parcel struct {
	*flowv1.Fetched
	data []byte
	// stamps has an entry for each stretch.
	stamps []int64
}

// packer cuts one answer of a broker into parcels, whose stretches leave no gap.
type packer struct {
	parcels []*parcel
	// The parcel in hand, its stretches' bytes, and its guessed size.
	open   *parcel
	pieces [][]byte
	weight int
	// backlog says that the source has more.
	backlog bool
}

// add takes a partition's whole batches, and moves its cursor past them.
func (p *packer) add(c *cursor, answer *kmsg.FetchResponseTopicPartition) {
	// Which records an abort covers shows only from the markers before them, so such an answer stays whole.
	divisible := len(answer.AbortedTransactions) == 0
	stored, size, until, stamp := answer.RecordBatches, 0, c.next, int64(noRecord)
	for {
		h, whole := readHeader(stored[size:])
		whole = whole && !c.reachesLimit(until)
		if until > c.next && (!whole || divisible && p.weight >= parcelBytes) {
			p.addStretch(c, until, stamp, stored[:size], answer.AbortedTransactions)
			stored, size, stamp = stored[size:], 0, noRecord
		}
		if !whole {
			break
		}
		if size == 0 && p.weight >= parcelBytes {
			p.seal()
		}
		if stamp == noRecord && h.stamp != noRecord {
			if stamp = h.stamp; h.first < c.next || !divisible {
				stamp = unknownStamp
			}
		}
		size, p.weight = size+h.size, p.weight+h.size*usualRatio[h.codec]
		if h.next > until {
			until, c.lastEpoch = h.next, h.epoch
			if h.newest != 0 && !c.reachesLimit(until) {
				c.readUntil = h.newest
			}
		}
	}
	p.backlog = p.backlog || len(answer.RecordBatches) > 0 && !c.reachesLimit(c.next) && c.next < answer.LastStableOffset
}

func (p *packer) addStretch(c *cursor, until, stamp int64, piece []byte, aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction) {
	s := &flowv1.PartitionData{Topic: c.Topic, Partition: c.Number, From: c.next, Until: until, Size: uint32(len(piece)), Epoch: int32(mark.EpochOf(c.lastEpoch))}
	if c.reachesLimit(until) {
		s.Until, s.Cut = *c.limit, until > *c.limit
	}
	for _, a := range aborted {
		s.Aborted = append(s.Aborted, &flowv1.AbortedTransaction{ProducerId: a.ProducerID, FirstOffset: a.FirstOffset})
	}
	if p.open == nil {
		p.open = &parcel{Fetched: &flowv1.Fetched{Backlog: true, SameResponse: len(p.parcels) > 0}}
	}
	p.open.Partitions, p.open.stamps, p.pieces = append(p.open.Partitions, s), append(p.open.stamps, stamp), append(p.pieces, piece)
	c.next = s.Until
}

func (p *packer) seal() {
	if p.open == nil {
		return
	}
	size := 0
	for _, piece := range p.pieces {
		size += len(piece)
	}
	p.open.data = wire.Buffer(size)
	for _, piece := range p.pieces {
		p.open.data = append(p.open.data, piece...)
	}
	p.parcels = append(p.parcels, p.open)
	p.open, p.pieces, p.weight = nil, p.pieces[:0], 0
}

// finish returns the parcels.
func (p *packer) finish() []*parcel {
	if p.seal(); len(p.parcels) > 0 {
		p.parcels[len(p.parcels)-1].Backlog = p.backlog
	}
	return p.parcels
}

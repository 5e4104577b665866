package fetch

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// Message is one fetch for the router. The sender fills in Sequence and Watermarks.
type Message struct {
	*flowv1.Fetched
	// Data holds the record batches of all Partitions, end to end. It is a buffer from wire's pool, and gRPC
	// recycles it when the message is sent.
	Data []byte
	// FirstTimestamps has an entry for each of Partitions: the timestamp of its first record in milliseconds,
	// or NoRecord or UnknownTimestamp.
	FirstTimestamps []int64
}

// The values in Message.FirstTimestamps that are not timestamps.
const (
	// NoRecord means that the data has only transaction markers or empty record batches.
	NoRecord = -1
	// UnknownTimestamp means that the headers alone do not show the first record's timestamp.
	UnknownTimestamp = -2
)

// messageBytes is the estimated decompressed size at which a message is full.
const messageBytes = 448 << 10

// compressionRatio estimates how much a record batch grows when it is decompressed. The index is the codec:
// none, gzip, snappy, lz4, zstd.
var compressionRatio = [recordbatch.CodecBits + 1]int{1, 8, 4, 4, 8}

// packer cuts one fetch response into messages. Each PartitionData starts at the offset where the previous
// one of its partition ended. Call add for each partition, and then finish.
type packer struct {
	// messages has the messages that are complete.
	messages []*Message
	// current is the message that is being filled, or nil. pieces has the bytes of each of its PartitionData,
	// and estimatedBytes is their estimated size when decompressed.
	current        *Message
	pieces         [][]byte
	estimatedBytes int
	// backlog is true if a partition has more records than the response contained.
	backlog bool
}

// add packs the whole record batches of one partition's part of a response, and moves the cursor past them.
// It stops at the cursor's limit.
func (p *packer) add(c *Cursor, part *kmsg.FetchResponseTopicPartition) {
	// A part that lists aborted transactions is not split. The router can tell which records were aborted
	// only from the transaction markers before them, so it needs the whole part in one message.
	splittable := len(part.AbortedTransactions) == 0
	// The PartitionData that is being collected has the bytes rest[:size] and the offsets [c.Offset, until).
	rest, size, until, firstTimestamp := part.RecordBatches, 0, c.Offset, int64(NoRecord)
	for {
		h, whole := readHeader(rest[size:])
		whole = whole && !c.reachesLimit(until)
		if until > c.Offset && (!whole || splittable && p.estimatedBytes >= messageBytes) {
			p.addPartitionData(c, until, firstTimestamp, rest[:size], part.AbortedTransactions)
			rest, size, firstTimestamp = rest[size:], 0, NoRecord
		}
		if !whole {
			break
		}
		if size == 0 && p.estimatedBytes >= messageBytes {
			p.finishMessage()
		}
		if firstTimestamp == NoRecord && h.firstTimestamp != NoRecord {
			// The record batch's first record may lie below the cursor, or belong to an aborted transaction.
			if firstTimestamp = h.firstTimestamp; h.baseOffset < c.Offset || !splittable {
				firstTimestamp = UnknownTimestamp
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
	p.backlog = p.backlog || len(part.RecordBatches) > 0 && !c.reachesLimit(c.Offset) && c.Offset < part.LastStableOffset
}

// addPartitionData adds piece, which covers the offsets from the cursor up to until, to the current message.
// It moves the cursor to until, or to the cursor's limit if that is lower.
func (p *packer) addPartitionData(c *Cursor, until, firstTimestamp int64, piece []byte, aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction) {
	data := &flowv1.PartitionData{Topic: c.Topic, Partition: c.Number, From: c.Offset, Until: until, Size: uint32(len(piece)), Epoch: int32(mark.EpochOf(c.LastEpoch))}
	if c.reachesLimit(until) {
		data.Until, data.Cut = *c.Limit, until > *c.Limit
	}
	for _, a := range aborted {
		data.Aborted = append(data.Aborted, &flowv1.AbortedTransaction{ProducerId: a.ProducerID, FirstOffset: a.FirstOffset})
	}
	if p.current == nil {
		p.current = &Message{Fetched: &flowv1.Fetched{Backlog: true, SameResponse: len(p.messages) > 0}}
	}
	p.current.Partitions, p.current.FirstTimestamps, p.pieces = append(p.current.Partitions, data), append(p.current.FirstTimestamps, firstTimestamp), append(p.pieces, piece)
	c.Offset = data.Until
}

// finishMessage copies the current message's pieces into one buffer, and appends the message to messages.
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

// finish returns all messages. Backlog is set on each message except the last, because another message
// follows. On the last message it is set only if Kafka has more records.
func (p *packer) finish() []*Message {
	if p.finishMessage(); len(p.messages) > 0 {
		p.messages[len(p.messages)-1].Backlog = p.backlog
	}
	return p.messages
}

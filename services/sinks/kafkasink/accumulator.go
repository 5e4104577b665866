package kafkasink

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

var codecs = map[string]kgo.CompressionCodec{
	"snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	"gzip": kgo.GzipCompression(), "none": kgo.NoCompression(),
}

// keyPartitioner gives a key the same partition as the Java client does. It keeps no state for records that have a key.
var keyPartitioner = kgo.StickyKeyPartitioner(nil).ForTopic("")

// accumulator collects records in record batches until the producer takes the record batches. It belongs to one goroutine.
type accumulator struct {
	compressor *recordbatch.Compressor
	// filled lists the partitions that have got a record since the last call of take.
	filled []*partitionBuffer
	// recordBytes is the size of those records before compression, and heldBytes is the memory that the records take now.
	recordBytes, heldBytes int

	// Reused for each record.
	headers     recordbatch.Headers
	keyedRecord kgo.Record
}

// partitionBuffer holds the records for one partition of an output topic.
type partitionBuffer struct {
	partitionBatches
	// builder has the last record batch, which still takes records.
	builder *recordbatch.Builder
}

// partitionBatches is finished record batches for one partition, in order.
type partitionBatches struct {
	topic     *topicInfo
	partition int32
	batches   [][]byte
}

func (p *partitionBatches) id() mark.Partition {
	return mark.Partition{Topic: p.topic.name, Number: p.partition}
}

func newAccumulator(cfg *config.Config) (*accumulator, error) {
	compressor, err := recordbatch.NewCompressor(codecs[cfg.Kafka.Compression])
	return &accumulator{compressor: compressor}, err
}

// addBatch adds a batch's Kafka records, from the marks on, and rejects each record that its topic would refuse.
// outputs comes from outputsOf. addLetter gets the router's dead letters, and may be nil if the batch has none.
func (a *accumulator) addBatch(b *sink.Batch, marks mark.Positions, outputs []*output, addLetter func(*sink.Write)) {
	for w := range b.WritesFrom(marks) {
		if out := outputs[w.Target]; out != nil {
			if headers, accepted := out.check(b, w, &a.headers); accepted {
				a.add(out.topic, w.Source.Number, w.Key, w.Value, headers)
			}
		} else if w.Destination.GetDeadLetter() != nil {
			addLetter(w)
		}
	}
}

// addRecord adds one of Shunt's own records, such as a dead letter. The record must be within the topic's size limit.
func (a *accumulator) addRecord(topic *topicInfo, r *kgo.Record) {
	var headers recordbatch.Headers
	for _, h := range r.Headers {
		headers.Add(h.Key, h.Value)
	}
	a.add(topic, r.Partition, r.Key, r.Value, &headers)
}

func (a *accumulator) add(topic *topicInfo, sourcePartition int32, key, value []byte, headers *recordbatch.Headers) {
	buffer := a.bufferOf(topic, sourcePartition, key)
	if buffer.builder.Empty() {
		a.filled = append(a.filled, buffer)
	}
	before := buffer.builder.HeldBytes()
	if !buffer.builder.Append(key, value, headers) {
		full := buffer.builder.Finish()
		buffer.batches, a.heldBytes = append(buffer.batches, full), a.heldBytes+cap(full)
		buffer.builder.Append(key, value, headers)
	}
	a.heldBytes += buffer.builder.HeldBytes() - before
	a.recordBytes += len(key) + len(value)
}

// bufferOf chooses a record's partition. A record without a key follows its source partition, which keeps such records in order.
func (a *accumulator) bufferOf(topic *topicInfo, sourcePartition int32, key []byte) *partitionBuffer {
	partition, count := 0, len(topic.metadata.Load().leaders)
	if count > 1 && key == nil {
		partition = int(sourcePartition) % count
	} else if count > 1 {
		a.keyedRecord.Key = key
		partition = keyPartitioner.Partition(&a.keyedRecord, count)
		a.keyedRecord.Key = nil
	}
	if partition >= len(topic.buffers) {
		topic.buffers = append(topic.buffers, make([]*partitionBuffer, count-len(topic.buffers))...)
	}
	if topic.buffers[partition] == nil {
		topic.buffers[partition] = &partitionBuffer{
			partitionBatches{topic: topic, partition: int32(partition)}, recordbatch.NewBuilder(a.compressor, recordbatch.Limit{Bytes: topic.maxBytes, Recompressed: topic.recompressed}),
		}
	}
	return topic.buffers[partition]
}

// take returns all record batches, and leaves the accumulator empty.
func (a *accumulator) take() []*partitionBatches {
	taken := make([]*partitionBatches, len(a.filled))
	for i, buffer := range a.filled {
		taken[i] = &partitionBatches{buffer.topic, buffer.partition, append(buffer.batches, buffer.builder.Finish())}
		buffer.batches = nil
	}
	a.filled, a.recordBytes, a.heldBytes = a.filled[:0], 0, 0
	return taken
}

// The records are worth a produce request once they have sendBytes before compression. A broker does some work for each
// partition in a request, so with many partitions the threshold is sendBytesPerPartition for each, up to maxSendBytes.
const sendBytes, sendBytesPerPartition, maxSendBytes = 4 << 20, 32 << 10, 16 << 20

// While the producer is busy, the records may take busyHeldBytes of memory, unless a produce request needs more. They never take much more than maxHeldBytes.
const busyHeldBytes, maxHeldBytes = 6 << 20, 24 << 20

func (a *accumulator) worthSending() bool {
	return a.recordBytes >= min(max(sendBytes, len(a.filled)*sendBytesPerPartition), maxSendBytes) || a.heldBytes >= maxHeldBytes
}

func (a *accumulator) full() bool { return a.heldBytes >= busyHeldBytes && a.worthSending() }

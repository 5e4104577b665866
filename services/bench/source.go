package main

import (
	"bytes"
	"hash/crc32"
	"sync"
	"time"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// recordBatchBytes is the size of a record batch that compresses to about 16 KiB, the Java
// producer's default batch.size.
const recordBatchBytes = 40 << 10

// source is a topic that is written as Maxwell would write it: partitioned by key, without
// transactions, in small record batches, and with snappy in the Java client's framing.
type source struct {
	t          *standaloneTB
	topic      string
	partitions uint32
	client     *kgo.Client
	// records counts the records sent.
	records int64

	failure struct {
		sync.Once
		err error
	}
}

func (s *scenario) newSource(suffix string) *source {
	topic := s.env.CreateTopic(suffix, int32(s.workload.Partitions))
	s.createdTopics = append(s.createdTopics, topic)
	return &source{t: s.t, topic: topic, partitions: uint32(s.workload.Partitions), client: s.env.Client(
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(recordBatchBytes),
		kgo.ProducerLinger(time.Second), // Each write ends with a flush.
		kgo.MaxBufferedRecords(100_000),
		kgo.WithCompressor(javaSnappy{}),
	)}
}

type javaSnappy struct{}

func (javaSnappy) Compress(dst *bytes.Buffer, src []byte, _ ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	dst.Grow(len(src) + len(src)/5 + 1024)
	return xerial.Encode(dst.AvailableBuffer(), src), kgo.CodecSnappy
}

// write returns once the broker has all the messages.
func (s *source) write(messages []workload.Message) {
	records, written := make([]kgo.Record, len(messages)), s.onProduced
	for i, m := range messages {
		records[i] = kgo.Record{Topic: s.topic, Partition: int32(crc32.ChecksumIEEE(m.Key) % s.partitions), Key: m.Key, Value: m.Value}
		s.client.Produce(s.t.Context(), &records[i], written)
	}
	s.records += int64(len(messages))
	s.t.check(s.client.Flush(s.t.Context()))
	s.t.check(s.failure.err)
}

func (s *source) onProduced(_ *kgo.Record, err error) {
	if err != nil {
		s.failure.Do(func() { s.failure.err = err })
	}
}

package kafkaconn_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestHighlyCompressedRecordBatchesArriveInBoundedParts(t *testing.T) {
	const partitions, recordBatches, recordBytes = 3, 6, 16 << 20
	env := testbed.New(t)
	topic := env.CreateTopic("in", partitions, "max.message.bytes=20000000")
	producer := env.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(recordBytes+1000), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	value, starts := bytes.Repeat([]byte("x"), recordBytes), map[int32]kgo.Offset{}
	for i := range int32(partitions * recordBatches) {
		starts[i%partitions] = kgo.NewOffset().At(0)
		if err := producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Partition: i % partitions, Value: value}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	client := env.Client(append(kafkaconn.SourceOptions(), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))...)
	next := map[int32]int64{}
	for read := 0; read < partitions*recordBatches; {
		fetches := kafkaconn.Poll(t.Context(), client, 0)
		for _, f := range fetches { // Each is one broker's fetch response.
			if n := (kgo.Fetches{f}).NumRecords(); n*recordBytes > 128<<20 {
				t.Fatalf("one fetch holds %d MiB", n*recordBytes>>20)
			}
		}
		if err := fetches.Err(); err != nil {
			t.Fatal(err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset != next[r.Partition] || !bytes.Equal(r.Value, value) {
				t.Fatalf("partition %d gave offset %d with %d bytes, want offset %d", r.Partition, r.Offset, len(r.Value), next[r.Partition])
			}
			next[r.Partition]++
			read++
		}
	}
	p, cfg := mark.Partition{Topic: topic, Number: 1}, configFor(t, env, "")
	var offsets []int64
	err := kafkaconn.ReadSpansEach(t.Context(), cfg, []kafkaconn.Span{{Partition: p, Until: recordBatches}}, func(r *kgo.Record) error {
		offsets = append(offsets, r.Offset)
		return nil
	})
	if err != nil || !slices.Equal(offsets, []int64{0, 1, 2, 3, 4, 5}) {
		t.Errorf("ReadSpans gave offsets %v: %v", offsets, err)
	}
	var timestamps kafkaconn.Timestamps
	testbed.Eventually(t, "the timestamp", func() error {
		if timestamps.At(t.Context(), cfg, map[mark.Partition]int64{p: 2})[p].IsZero() {
			return errors.New("none yet")
		}
		return nil
	})
}

// Command copy is the benchmark's baseline: franz-go copying one topic to another, with
// Shunt's compression and acks, but with no parsing, consumer group or transaction.
//
//	copy BROKER FROM TO
package main

import (
	"context"
	"log"
	"os"
	"runtime/debug"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/wire"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: copy BROKER FROM TO")
	}
	broker, from, to := os.Args[1], os.Args[2], os.Args[3]
	// The copy is a baseline for CPU, not for memory, so it collects garbage less often.
	debug.SetGCPercent(300)
	client, err := kgo.NewClient(
		kgo.SeedBrokers(broker),
		kgo.ConsumeTopics(from),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(4<<20),
		kgo.WithPools(&pools{}),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.SnappyCompression()),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(1<<30),
	)
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	for {
		// The client fetches the next records while these records are written.
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			log.Fatal(err)
		}
		for record := range fetches.RecordsAll() {
			record.Topic = to
			client.Produce(ctx, record, onProduced)
		}
		if err := client.Flush(ctx); err != nil {
			log.Fatal(err)
		}
	}
}

func onProduced(record *kgo.Record, err error) {
	if err != nil {
		log.Fatal(err)
	}
	record.Recycle()
}

// pools implements all three buffer pools that franz-go's consumer can use.
type pools struct {
	records slicePool[kgo.Record]
	parsed  slicePool[kmsg.Record]
}

func (*pools) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	return wire.Buffer(4 * len(compressed))
}
func (*pools) PutDecompressBytes(buffer []byte)   { wire.Release(buffer) }
func (p *pools) GetRecords(n int) []kgo.Record    { return p.records.get(n) }
func (p *pools) PutRecords(records []kgo.Record)  { p.records.Put(&records) }
func (p *pools) GetKRecords(n int) []kmsg.Record  { return p.parsed.get(n) }
func (p *pools) PutKRecords(parsed []kmsg.Record) { p.parsed.Put(&parsed) }

type slicePool[T any] struct{ sync.Pool }

func (p *slicePool[T]) get(n int) []T {
	if s, ok := p.Get().(*[]T); ok && cap(*s) >= n {
		return *s
	}
	return make([]T, n, n+n/4)
}

package kafkaconn

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
)

const (
	// fetchBytes bounds the compressed size of a fetch response. decompressedFetchBytes bounds how much of
	// one response is decompressed. The client fetches the rest again.
	fetchBytes, decompressedFetchBytes = 8 << 20, 64 << 20
	// recordOverhead is about the size of a kgo.Record.
	recordOverhead = 200
)

// errFetchFull stops the decompression of a fetch response. franz-go then returns the records before that point
// together with the error, and fetches the rest again. The error must not wrap one of Kafka's retriable
// errors: franz-go would drop those records, and still move past them.
var errFetchFull = errors.New("enough of this fetch has been decompressed")

// Poll is PollRecords for a client with SourceOptions. It hides errFetchFull, which is no failure. A maxRecords of 0 means no limit.
func Poll(ctx context.Context, client *kgo.Client, maxRecords int) kgo.Fetches {
	fetches := client.PollRecords(ctx, maxRecords)
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for i := range topic.Partitions {
				if errors.Is(topic.Partitions[i].Err, errFetchFull) {
					topic.Partitions[i].Err = nil
				}
			}
		}
	}
	return fetches
}

// decompressor bounds the memory and time that one client spends on a fetch response. Without it, franz-go
// decompresses the whole response before it returns any record.
type decompressor struct {
	// keptBytes is how many decompressed bytes of each record batch are kept.
	keptBytes int

	mu     sync.Mutex
	reader recordbatch.Reader
	// usedBytes has, for each broker, how many bytes its latest response has decompressed to so far.
	usedBytes map[int32]int
	// pendingBytes are not counted in usedBytes yet. Decompress is not told the broker: only the hook
	// OnFetchBatchRead, which follows each record batch, names it.
	pendingBytes int
	// full is true once a response has exceeded decompressedFetchBytes.
	full bool
}

// boundedDecompression returns the options that give a client a new decompressor.
func boundedDecompression(keptBytes int) []kgo.Opt {
	d := &decompressor{keptBytes: keptBytes, usedBytes: map[int32]int{}}
	return []kgo.Opt{kgo.WithDecompressor(d), kgo.WithHooks(d), kgo.FetchMaxBytes(fetchBytes)}
}

// Decompress implements kgo.Decompressor.
func (d *decompressor) Decompress(compressed []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.full {
		return nil, errFetchFull
	}
	defer d.reader.Release()
	records, err := d.reader.Decompress(compressed, codec, d.keptBytes)
	d.pendingBytes += d.reader.Decompressed()
	return records, err
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (d *decompressor) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, recordBatch kgo.FetchBatchMetrics) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.usedBytes[broker.NodeID] += d.pendingBytes + recordBatch.NumRecords*recordOverhead
	d.pendingBytes, d.full = 0, d.usedBytes[broker.NodeID] > decompressedFetchBytes
}

// OnBrokerRead implements kgo.HookBrokerRead. A new fetch response resets the broker's count. That is safe,
// because the client sends a broker the next request only after the previous response has been polled.
func (d *decompressor) OnBrokerRead(broker kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key != kmsg.Fetch.Int16() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.usedBytes[broker.NodeID], d.full = 0, false
}

package kafkaconn

import (
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
)

const (
	// fetchBytes bounds a broker's answer as it is stored, and decompressedFetchBytes
	// how much of it is decompressed. The client fetches the rest again.
	fetchBytes, decompressedFetchBytes = 8 << 20, 64 << 20
	// recordOverhead is about the size of a kgo.Record.
	recordOverhead = 200
)

// errFetchFull makes franz-go keep the batches before this one and fetch again,
// as it does for any retriable error. No poll returns it.
var errFetchFull = fmt.Errorf("enough of this fetch has been decompressed: %w", kerr.ThrottlingQuotaExceeded)

// decompressor bounds the memory and time that one client spends on a fetch.
// franz-go decompresses a whole answer before it hands on any record.
type decompressor struct {
	// keptBytes is how much of a batch's records is kept.
	keptBytes int

	mu     sync.Mutex
	reader recordbatch.Reader
	// usedBytes is what each broker's latest answer has taken. Only the hook
	// that follows a batch names the broker, so until then the bytes are pending.
	usedBytes    map[int32]int
	pendingBytes int
	full         bool
}

func boundedDecompression(batchBytes int) []kgo.Opt {
	d := &decompressor{keptBytes: batchBytes, usedBytes: map[int32]int{}}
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
func (d *decompressor) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.usedBytes[broker.NodeID] += d.pendingBytes + batch.NumRecords*recordOverhead
	d.pendingBytes, d.full = 0, d.usedBytes[broker.NodeID] > decompressedFetchBytes
}

// OnBrokerRead implements kgo.HookBrokerRead. A broker is asked again only once its last answer has been polled.
func (d *decompressor) OnBrokerRead(broker kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key != kmsg.Fetch.Int16() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.usedBytes[broker.NodeID], d.full = 0, false
}

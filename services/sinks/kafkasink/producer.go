// Package kafkasink writes facts and dead letters to Kafka.
//
// StreamWriter (stream.go) writes a pipeline's stream, in transactions that also commit the consumer
// group's offsets. Those offsets are Kafka's marks. The publisher is not a member of the group. It commits
// with the member id and generation of the stream's ingest, so the broker refuses a stale ingest's transaction.
//
// DirectWriter (direct.go) writes what comes outside a stream. Both writers turn writes into
// records and send the records with one producer (producer.go and buffer.go).
//
// Read stream.go first, and then producer.go and offsets.go. The topics*.go files create the output topics
// and read their limits. The hanging*.go files end the transactions that a broker's crash left open.
package kafkasink

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// producer sends records to Kafka. It serves one gRPC stream, and is not used again after an error.
type producer struct {
	cfg *config.Config
	// client is set by the writer that owns the producer.
	client      *kgo.Client
	topics      *topicCache
	outputs     outputCache
	connections *connectionMonitor
	// transactional says that the first record after a commit begins a transaction.
	transactional bool
	// transaction is set while a transaction is open.
	transaction *producerID
	// filling takes new records, while the brokers confirm the records of sent.
	filling, sent *produceBuffer
}

func newProducer(cfg *config.Config, admin *kgo.Client, transactional bool) producer {
	p := producer{
		cfg: cfg, topics: newTopicCache(cfg, admin), connections: newConnectionMonitor(admin), transactional: transactional,
		filling: newProduceBuffer(&produceBuffer{}, 0), sent: newProduceBuffer(&produceBuffer{}, 0),
	}
	p.sent.countDown() // Nothing has been sent yet, so sent starts as confirmed.
	return p
}

// newClient returns a Kafka client that writes to the topics, and that sends nothing until it is flushed.
func (ts *topicCache) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kafkaconn.Open(ts.cfg, append(options,
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(math.MaxInt32), // The producer flushes by size.
		kgo.ProducerBatchCompression(codecs[ts.cfg.Kafka.Compression]),
		kgo.ProducerBatchMaxBytesFn(ts.maxRecordBatchBytes),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(partitioner)),
		kgo.ProduceRequestTimeout(kafkaconn.RequestTimeout),
		kgo.UnknownTopicRetries(-1), // A new topic takes a while to reach all brokers. Each flush has a deadline.
	)...)
}

var codecs = map[string]kgo.CompressionCodec{
	"snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	"gzip": kgo.GzipCompression(), "none": kgo.NoCompression(),
}

// keyPartitioner keeps no state for records that have a key, so all topics can share one instance.
var keyPartitioner = kgo.StickyKeyPartitioner(nil).ForTopic("")

// partitioner gives a record with a key the same partition as the Java client does. For a record without
// a key, Record.Partition holds the source partition, and choosing by that number keeps such records in order.
func partitioner(string) func(*kgo.Record, int) int {
	return func(r *kgo.Record, partitions int) int {
		if r.Key == nil || partitions == 1 {
			return int(r.Partition) % partitions
		}
		return keyPartitioner.Partition(r, partitions)
	}
}

// produceBatch produces a batch's Kafka records, from the marks on, and rejects each record that its topic would refuse.
// outputs comes from outputsOf. letterRecord converts the router's dead letters, and may be nil if the batch has none.
func (p *producer) produceBatch(ctx context.Context, b *sink.Batch, marks mark.Positions, outputs []*output, letterRecord func(*sink.Write) kgo.Record) error {
	now := time.Now()
	var record kgo.Record
	for w := range b.WritesFrom(marks) {
		if out := outputs[w.Target]; out != nil {
			if !out.buildRecord(&record, b, w) {
				continue
			}
		} else if w.Destination.GetDeadLetter() != nil {
			record = letterRecord(w)
		} else {
			continue
		}
		record.Timestamp = now
		if err := p.produce(ctx, &record); err != nil {
			return err
		}
	}
	return nil
}

// withDeadline returns a context for one step. The context ends after the transaction's
// timeout, or when a connection fails, because the transaction cannot commit after either event.
func (p *producer) withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, release := p.connections.cancelOnFailure(ctx)
	ctx, cancel := context.WithTimeout(ctx, p.cfg.Kafka.SessionTimeout.AsDuration())
	return ctx, func() { cancel(); release() }
}

// producerID identifies a transactional producer to the broker. Under transaction version 2, the epoch rises with each transaction.
type producerID struct {
	id    int64
	epoch int16
}

func (p *producer) currentProducerID(ctx context.Context) (*producerID, error) {
	ctx, cancel := p.withDeadline(ctx)
	defer cancel()
	id, epoch, err := p.client.ProducerID(ctx)
	return &producerID{id, epoch}, err
}

func (p *producer) beginTransaction(ctx context.Context) (err error) {
	if err = p.client.BeginTransaction(); err == nil {
		p.transaction, err = p.currentProducerID(ctx)
	}
	return err
}

// commitTransaction must be called after flush.
func (p *producer) commitTransaction(ctx context.Context) error {
	p.transaction = nil // Whatever the response is, it is too late to abort.
	return p.client.EndTransaction(ctx, kgo.TryCommit)
}

// abortTimeout can be short, because in the end the broker aborts the transaction itself.
// An early abort is still worth a try: an open transaction holds up every read_committed reader.
const abortTimeout = time.Second

// Close tries to abort an open transaction, and closes the client.
func (p *producer) Close() {
	defer p.client.Close()
	if p.transaction == nil || p.connections.err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), abortTimeout)
	defer cancel()
	if p.client.AbortBufferedRecords(ctx) == nil {
		_ = p.client.EndTransaction(ctx, kgo.TryAbort)
	}
}

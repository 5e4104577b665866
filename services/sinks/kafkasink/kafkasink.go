// Package kafkasink writes facts and dead letters to Kafka, in transactions
// that also commit the consumer group's offsets. Those offsets are its marks.
//
// The publisher is no member of the group. It commits with the member id and
// generation of the stream's ingest, so the broker refuses a stale ingest's
// transaction. A Sink's producer lives and dies with its stream.
package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Sink is the Kafka sink of one stream.
type Sink struct {
	cfg      *config.Config
	open     *flowv1.Open
	topicIDs map[string][16]byte
	client   *kgo.Client
	topics   *topics
	outputs  outputs

	healer      *healer
	connections *connections
	throttle    throttle

	// marks is where the last commit left each partition, and moved where the next will put some.
	marks, moved mark.Positions
	// producer is set while a transaction is open.
	producer      *producer
	filling, sent *lot
	letters       int
}

// Open starts a producer under the ingest's name. That aborts what an earlier stream of
// the ingest left open, and fences that stream. First it ends the group's hanging transactions.
func Open(ctx context.Context, cfg *config.Config, log *slog.Logger, admin *kgo.Client, open *flowv1.Open) (*Sink, error) {
	s := &Sink{
		cfg: cfg, open: open, topicIDs: map[string][16]byte{}, moved: mark.Positions{},
		topics: newTopics(cfg, admin), connections: newConnections(admin), filling: newLot(&lot{}, 0), sent: newLot(&lot{}, 0),
	}
	s.sent.countDown()
	for _, p := range open.Partitions {
		s.topicIDs[p.Topic] = [16]byte(p.TopicId)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout(cfg))
	defer cancel()
	var err error
	if s.healer, err = newHealer(ctx, cfg, log, admin, s.transactionalID(), open.OutputTopics); err != nil {
		return nil, err
	}
	if err := s.topics.prepareOwn(ctx); err != nil {
		return nil, err
	}
	last, err := s.healer.heal(ctx)
	if err != nil {
		return nil, err
	}
	// Without the right to read __consumer_offsets, only pending offsets show that a transaction hangs there.
	if _, err := s.fetchMarks(ctx, admin); err != nil {
		return nil, explainDecision(err, last)
	}
	s.client, err = startProducer(ctx, s.topics, s.healer, last, append(s.connections.options(), kgo.WithHooks(&s.throttle))...)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// producer returns a client that writes to the topics, and sends nothing before a flush.
func (ts *topics) producer(options ...kgo.Opt) (*kgo.Client, error) {
	return kafkaconn.Open(ts.cfg, append(options,
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(math.MaxInt32), // The sink flushes by size.
		kgo.ProducerBatchCompression(codecs[ts.cfg.Kafka.Compression]),
		kgo.ProducerBatchMaxBytesFn(ts.maxBatchBytes),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(partitioner)),
		kgo.ProduceRequestTimeout(kafkaconn.RequestTimeout),
		kgo.UnknownTopicRetries(-1), // A new topic takes a while to reach all brokers; each flush has a deadline.
	)...)
}

var codecs = map[string]kgo.CompressionCodec{
	"snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	"gzip": kgo.GzipCompression(), "none": kgo.NoCompression(),
}

// byKey keeps no state for records that have a key, so all topics share it.
var byKey = kgo.StickyKeyPartitioner(nil).ForTopic("")

// partitioner places a keyed record as the Java client does. One without a key
// follows its source partition, which keeps it in order.
func partitioner(string) func(*kgo.Record, int) int {
	return func(r *kgo.Record, partitions int) int {
		if r.Key == nil || partitions == 1 {
			return int(r.Partition) % partitions
		}
		return byKey.Partition(r, partitions)
	}
}

// bounded limits a step to the transaction's timeout and to the producer's life, after which waiting is of no use.
func (s *Sink) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, release := s.connections.bound(ctx)
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Kafka.SessionTimeout.AsDuration())
	return ctx, func() { cancel(); release() }
}

// Broken is closed once a connection of the producer has failed. The stream must then end, even if it is idle.
func (s *Sink) Broken() <-chan struct{} { return s.connections.intact.Done() }

// Err says why Broken was closed. Until then it is nil.
func (s *Sink) Err() error { return s.connections.err() }

// Explain adds to an error of the sink what the producer knows of its cause.
func (s *Sink) Explain(err error) error {
	if errors.Is(err, context.Canceled) {
		err = cmp.Or(s.Err(), err)
	}
	if err != nil && time.Since(s.ThrottledUntil()) < s.cfg.Kafka.SessionTimeout.AsDuration() {
		return fmt.Errorf("%w; Kafka throttles the producer by a quota: %s", err, Quota(s.cfg))
	}
	return err
}

// Name implements sink.Sink.
func (*Sink) Name() string { return mark.Kafka }

// Marks implements sink.Sink.
func (s *Sink) Marks(ctx context.Context) (_ mark.Positions, err error) {
	s.marks, err = s.fetchMarks(ctx, s.client)
	return maps.Clone(s.marks), s.Explain(err)
}

func (s *Sink) fetchMarks(ctx context.Context, client *kgo.Client) (mark.Positions, error) {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	offsets, err := kafkaconn.FetchGroupOffsets(ctx, client, s.open.Group, s.open.Partitions)
	return offsets.Marks, explainUnstable(err)
}

// Begin implements sink.Sink. It commits each start that is not the mark yet,
// so that a first start or a seek survives a loss of Redis even with no traffic.
func (s *Sink) Begin(ctx context.Context, starts mark.Positions) error {
	for p, start := range starts {
		if s.marks[p] != start {
			s.moved[p] = start
		}
	}
	return s.Explain(s.Commit(ctx))
}

// Commit makes all that was written visible, and moves the marks past it.
func (s *Sink) Commit(ctx context.Context) error {
	if len(s.moved) == 0 {
		return s.flush(ctx)
	}
	if s.producer == nil {
		// The client ends only a transaction in which it produced something.
		if err := s.produce(ctx, &kgo.Record{Topic: s.cfg.OwnTopic(fillerTopic), Value: []byte{}}); err != nil {
			return err
		}
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	if err := s.commitOffsets(ctx); err != nil {
		return fmt.Errorf("committing offsets to Kafka: %w", err)
	}
	s.producer = nil // Whatever the answer, it is too late to abort.
	if err := s.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return fmt.Errorf("committing a Kafka transaction: %w", err)
	}
	maps.Copy(s.marks, s.moved)
	clear(s.moved)
	return nil
}

// abortTimeout is short because the broker aborts by itself in the end. Until
// then, though, the transaction holds up every read_committed reader.
const abortTimeout = time.Second

// Close aborts an open transaction if it can, and ends the producer.
func (s *Sink) Close() {
	if s.producer != nil && s.Err() == nil {
		abort(s.client)
	}
	s.client.Close()
}

func abort(client *kgo.Client) {
	ctx, cancel := context.WithTimeout(context.Background(), abortTimeout)
	defer cancel()
	if client.AbortBufferedRecords(ctx) == nil {
		_ = client.EndTransaction(ctx, kgo.TryAbort)
	}
}

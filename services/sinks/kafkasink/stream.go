package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// StreamWriter writes one pipeline stream to Kafka. One goroutine calls its methods.
//
// Write only copies records into the accumulator. Sending and committing are jobs that run in the background (job.go),
// so the next records are copied and compressed while the brokers work.
type StreamWriter struct {
	cfg      *config.Config
	open     *flowv1.Open
	topicIDs map[string][16]byte

	topics      *topicCache
	outputs     outputCache
	accumulator *accumulator
	resolver    *hangingResolver
	connections *connectionMonitor
	// producer belongs to the job while a job is running.
	producer *producer
	job      *job

	// marks is where the last commit, which may still be running, leaves each partition. moved has the marks that the next commit will set.
	marks, moved mark.Positions
	// letterCount counts the dead letters written since TakeLetterCount was last called.
	letterCount int
}

// OpenStream starts a transactional producer under the ingest's name. That aborts the transaction which an earlier stream
// of the ingest left open, and fences that stream. Before that, OpenStream ends the group's hanging transactions.
func OpenStream(ctx context.Context, cfg *config.Config, log *slog.Logger, admin *kgo.Client, open *flowv1.Open) (*StreamWriter, error) {
	s := &StreamWriter{
		cfg: cfg, open: open, topicIDs: map[string][16]byte{}, moved: mark.Positions{},
		topics: newTopicCache(cfg, admin), connections: newConnectionMonitor(admin),
	}
	for _, p := range open.Partitions {
		s.topicIDs[p.Topic] = [16]byte(p.TopicId)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout(cfg))
	defer cancel()
	var err error
	if s.accumulator, err = newAccumulator(cfg); err != nil {
		return nil, err
	}
	if s.resolver, err = newHangingResolver(ctx, cfg, log, admin, s.transactionalID(), open.OutputTopics); err != nil {
		return nil, err
	}
	if err := s.topics.prepareDeadLetterTopic(ctx); err != nil {
		return nil, err
	}
	last, err := s.resolver.resolveAll(ctx)
	if err != nil {
		return nil, err
	}
	// If Shunt may not read __consumer_offsets, pending offsets are the only sign of a transaction that hangs in that topic.
	if _, err := s.fetchMarks(ctx, admin); err != nil {
		return nil, addLastTransactionState(err, last)
	}
	s.producer, err = startProducer(ctx, s.resolver, last, s.connections.clientOptions()...)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *StreamWriter) transactionalID() string {
	return kafkaconn.TransactionalID(s.open.Group, s.open.Instance)
}

// withDeadline returns a context for one step. The context ends after the transaction's
// timeout, or when a connection fails, because the transaction cannot commit after either event.
func (s *StreamWriter) withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, release := s.connections.cancelOnFailure(ctx)
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Kafka.SessionTimeout.AsDuration())
	return ctx, func() { cancel(); release() }
}

// Name implements sink.Resumable.
func (*StreamWriter) Name() string { return mark.Kafka }

// Marks implements sink.Resumable.
func (s *StreamWriter) Marks(ctx context.Context) (_ mark.Positions, err error) {
	s.marks, err = s.fetchMarks(ctx, s.producer.client)
	return maps.Clone(s.marks), s.ExplainError(err)
}

func (s *StreamWriter) fetchMarks(ctx context.Context, client *kgo.Client) (mark.Positions, error) {
	ctx, cancel := s.withDeadline(ctx)
	defer cancel()
	offsets, err := kafkaconn.FetchGroupOffsets(ctx, client, s.open.Group, s.open.Partitions)
	return offsets.Marks, explainPendingOffsets(err)
}

// Begin implements sink.Resumable. It commits each start that differs from the mark,
// so that a first start or a seek survives a loss of Redis even if no record follows.
func (s *StreamWriter) Begin(ctx context.Context, starts sink.Starts) error {
	for p, start := range starts[mark.Kafka] {
		if s.marks[p] != start {
			s.moved[p] = start
		}
	}
	return s.ExplainError(s.commitNow(ctx))
}

// Write adds a batch's Kafka records and dead letters to the next transaction, except those below Kafka's marks. It takes over the batch's data.
func (s *StreamWriter) Write(ctx context.Context, b *sink.Batch) error {
	outputs, err := s.outputs.outputsOf(ctx, s.topics, b.Destinations, s.prepareTopics)
	if err != nil {
		return err
	}
	if err := s.checkNewlyUsedTopics(ctx); err != nil {
		return err
	}
	s.accumulator.addBatch(b, s.marks, outputs, s.addRouterLetter)
	rejected := slices.DeleteFunc(b.RejectionLetters(), func(l deadletter.Letter) bool { return l.Offset < s.marks[l.Source].Offset })
	if err := s.addWithSourceRecords(ctx, append(rejected, b.Late...)); err != nil {
		return err
	}
	for _, l := range b.Late {
		// A late letter may be all that the transaction holds. Committing the unchanged mark with the letter fences a stale ingest.
		if _, isMoved := s.moved[l.Source]; !isMoved {
			s.moved[l.Source] = s.marks[l.Source]
		}
	}
	b.AdvanceMarks(s.marks, s.moved)
	wire.Release(b.Data)
	return nil
}

// prepareTopics creates the destinations' missing topics. Creating topics can take longer
// than a transaction's timeout, so the earlier batches are committed first.
func (s *StreamWriter) prepareTopics(ctx context.Context, destinations ...*flowv1.KafkaDestination) error {
	missing, err := s.topics.findMissing(ctx, destinations)
	if err != nil || len(missing) == 0 {
		return err
	}
	if err := s.commitNow(ctx); err != nil {
		return err
	}
	return s.topics.createAll(ctx, missing)
}

// commit sends the last record batches of a transaction, adds the marks, and commits. It runs as a job.
func (s *StreamWriter) commit(ctx context.Context, partitions []*partitionBatches, marks mark.Positions) error {
	if len(marks) == 0 { // The batches covered no offsets, so they had no records.
		return nil
	}
	if err := s.producer.begin(ctx); err != nil {
		return err
	}
	if err := s.producer.send(ctx, partitions); err != nil {
		return err
	}
	ctx, cancel := s.producer.withDeadline(ctx)
	defer cancel()
	if err := s.commitOffsets(ctx, marks); err != nil {
		return fmt.Errorf("committing offsets to Kafka: %w", err)
	}
	if err := s.producer.end(ctx, true); err != nil {
		return fmt.Errorf("committing a Kafka transaction: %w", err)
	}
	return nil
}

// ConnectionFailed returns a channel that is closed once a connection of the producer has failed. The stream must then end, even if the stream is idle.
func (s *StreamWriter) ConnectionFailed() <-chan struct{} { return s.connections.healthy.Done() }

// ConnectionErr returns the error of the failed connection, or nil if no connection has failed.
func (s *StreamWriter) ConnectionErr() error { return s.connections.err() }

// ExplainError adds a likely cause to an error of the writer: a failed connection, or a quota.
func (s *StreamWriter) ExplainError(err error) error {
	if errors.Is(err, context.Canceled) {
		err = cmp.Or(s.ConnectionErr(), err)
	}
	if err != nil && time.Since(s.ThrottledUntil()) < s.cfg.Kafka.SessionTimeout.AsDuration() {
		return fmt.Errorf("%w; Kafka throttles the producer by a quota: %s", err, DescribeQuota(s.cfg))
	}
	return err
}

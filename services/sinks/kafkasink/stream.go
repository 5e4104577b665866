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
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// StreamWriter writes one pipeline stream to Kafka. Write adds a batch to the open transaction, and Commit ends the transaction.
type StreamWriter struct {
	producer
	open     *flowv1.Open
	topicIDs map[string][16]byte

	resolver *hangingResolver
	throttle throttleTracker

	// marks is where the last commit left each partition. moved has the marks that the next commit will set.
	marks, moved mark.Positions
	// letterCount counts the dead letters written since TakeLetterCount was last called.
	letterCount int
}

// OpenStream starts a transactional producer under the ingest's name. That aborts the transaction which an earlier stream
// of the ingest left open, and fences that stream. Before that, OpenStream ends the group's hanging transactions.
func OpenStream(ctx context.Context, cfg *config.Config, log *slog.Logger, admin *kgo.Client, open *flowv1.Open) (*StreamWriter, error) {
	s := &StreamWriter{producer: newProducer(cfg, admin, true), open: open, topicIDs: map[string][16]byte{}, moved: mark.Positions{}}
	for _, p := range open.Partitions {
		s.topicIDs[p.Topic] = [16]byte(p.TopicId)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout(cfg))
	defer cancel()
	var err error
	if s.resolver, err = newHangingResolver(ctx, cfg, log, admin, s.transactionalID(), open.OutputTopics); err != nil {
		return nil, err
	}
	if err := s.topics.prepareOwnTopics(ctx); err != nil {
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
	s.client, err = startProducer(ctx, s.topics, s.resolver, last, append(s.connections.clientOptions(), kgo.WithHooks(&s.throttle))...)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *StreamWriter) transactionalID() string {
	return kafkaconn.TransactionalID(s.open.Group, s.open.Instance)
}

// Name implements sink.Resumable.
func (*StreamWriter) Name() string { return mark.Kafka }

// Marks implements sink.Resumable.
func (s *StreamWriter) Marks(ctx context.Context) (_ mark.Positions, err error) {
	s.marks, err = s.fetchMarks(ctx, s.client)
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
	return s.ExplainError(s.Commit(ctx))
}

// Write adds a batch's Kafka records and dead letters to the open transaction, except those below Kafka's marks. It takes over the batch's data.
func (s *StreamWriter) Write(ctx context.Context, b *sink.Batch) error {
	outputs, err := s.outputsOf(ctx, b.Destinations, s.prepareTopics)
	if err != nil {
		return err
	}
	if err := s.checkNewlyUsedTopics(ctx); err != nil {
		return err
	}
	if err := s.produceBatch(ctx, b, s.marks, outputs, s.routerLetterRecord); err != nil {
		return err
	}
	rejected := slices.DeleteFunc(b.RejectionLetters(), func(l deadletter.Letter) bool { return l.Offset < s.marks[l.Source].Offset })
	if err := s.produceWithSourceRecords(ctx, append(rejected, b.Late...)); err != nil {
		return err
	}
	for _, l := range b.Late {
		// A late letter may be all that the transaction holds. Committing the unchanged mark makes Commit end the transaction, and fences a stale ingest.
		if _, isMoved := s.moved[l.Source]; !isMoved {
			s.moved[l.Source] = s.marks[l.Source]
		}
	}
	b.AdvanceMarks(s.marks, s.moved)
	return s.retainUntilConfirmed(ctx, b.Data)
}

// prepareTopics creates the destinations' missing topics. Creating topics can take longer
// than a transaction's timeout, so the earlier batches are committed first.
func (s *StreamWriter) prepareTopics(ctx context.Context, destinations ...*flowv1.KafkaDestination) error {
	missing, err := s.topics.findMissing(ctx, destinations)
	if err != nil || len(missing) == 0 {
		return err
	}
	if s.transaction != nil {
		if err := s.Commit(ctx); err != nil {
			return err
		}
	}
	return s.topics.createAll(ctx, missing)
}

// Commit makes the written records visible, and moves the marks past them, in one transaction.
func (s *StreamWriter) Commit(ctx context.Context) error {
	if len(s.moved) == 0 {
		return s.flush(ctx)
	}
	if s.transaction == nil {
		// The client ends a transaction only if the client has produced a record in that transaction.
		if err := s.produce(ctx, &kgo.Record{Topic: s.cfg.OwnTopic(fillerTopic), Value: []byte{}}); err != nil {
			return err
		}
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	ctx, cancel := s.withDeadline(ctx)
	defer cancel()
	if err := s.commitOffsets(ctx); err != nil {
		return fmt.Errorf("committing offsets to Kafka: %w", err)
	}
	if err := s.commitTransaction(ctx); err != nil {
		return fmt.Errorf("committing a Kafka transaction: %w", err)
	}
	maps.Copy(s.marks, s.moved)
	clear(s.moved)
	return nil
}

// UseLargestBuffer makes room for as many records as a buffer may hold, so that a small round goes to each broker in a single request.
// A broker that throttles the producer would delay a second request. Call UseLargestBuffer only between rounds.
func (s *StreamWriter) UseLargestBuffer() { s.filling.reserve(maxBufferRecords) }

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

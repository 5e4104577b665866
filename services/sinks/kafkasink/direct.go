package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// Direct produces writes that belong to no source range, and commits no offset.
type Direct struct {
	topics *topics
	client *kgo.Client
}

// OpenDirect returns a producer without transactions. One that a caller left
// open would hold up the readers of the pipeline's own outputs.
func OpenDirect(cfg *config.Config, admin *kgo.Client) (*Direct, error) {
	d := &Direct{topics: newTopics(cfg, admin)}
	var err error
	d.client, err = d.topics.producer()
	return d, err
}

// Close ends the producer.
func (d *Direct) Close() { d.client.Close() }

func (d *Direct) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, d.topics.cfg.Kafka.SessionTimeout.AsDuration())
}

// Check creates the writes' topics, and passes to b.Reject those that Kafka would refuse.
func (d *Direct) Check(ctx context.Context, b *sink.Batch, writes []*sink.Write) error {
	var wanted []*flowv1.KafkaDestination
	for _, w := range writes {
		if to := w.Destination.GetKafka(); to != nil {
			wanted = append(wanted, to)
		}
	}
	if err := d.topics.prepare(ctx, wanted...); err != nil {
		return err
	}
	for _, w := range writes {
		if to := w.Destination.GetKafka(); to != nil {
			if reason, detail := d.topics.get(to.Topic).refusal(recordOf(w)); reason != "" {
				b.Reject(w, reason, detail)
			}
		}
	}
	return nil
}

func recordOf(w *sink.Write) *kgo.Record {
	to := w.Destination.GetKafka()
	r := &kgo.Record{Topic: to.Topic, Partition: w.Source.Number, Key: w.Key, Value: w.Value}
	for _, h := range to.Headers {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
	}
	return r
}

// Produce returns once the brokers have the writes that are Kafka's, which must have passed Check.
func (d *Direct) Produce(ctx context.Context, writes []*sink.Write) error {
	return d.produce(ctx, writes, nil)
}

func (d *Direct) produce(ctx context.Context, writes []*sink.Write, records []*kgo.Record) error {
	for _, w := range writes {
		if w.Destination.GetKafka() != nil {
			records = append(records, recordOf(w))
		}
	}
	var failure atomic.Pointer[error]
	for _, r := range records {
		d.client.Produce(context.Background(), r, func(r *kgo.Record, err error) {
			if err != nil {
				failure.CompareAndSwap(nil, new(fmt.Errorf("producing to Kafka topic %s: %w", r.Topic, err)))
			}
		})
	}
	ctx, cancel := d.bounded(ctx)
	defer cancel()
	if err := d.client.Flush(ctx); err != nil {
		return fmt.Errorf("producing to Kafka: the brokers did not confirm: %w", err)
	}
	return *cmp.Or(failure.Load(), new(error))
}

// replayInstance names the replays' transactional id as if they were one ingest.
const replayInstance = ":replay"

// Replay produces the outputs of replayed letters, in one transaction with their notes.
type Replay struct {
	Direct
	notesTopic string
}

// OpenReplay fences every earlier replay of the pipeline, and aborts what it left open.
// First it ends the group's hanging transactions, in the topics that the templates can give.
func OpenReplay(ctx context.Context, cfg *config.Config, log *slog.Logger, admin *kgo.Client, templates []string) (*Replay, error) {
	r := &Replay{Direct{topics: newTopics(cfg, admin)}, cfg.OwnTopic(deadletter.NotesTopic)}
	ctx, cancel := context.WithTimeout(ctx, startTimeout(cfg))
	defer cancel()
	healer, err := newHealer(ctx, cfg, log, admin, kafkaconn.TransactionalID(cfg.Kafka.Group, replayInstance), templates)
	if err != nil {
		return nil, err
	}
	if err := r.topics.prepare(ctx, &flowv1.KafkaDestination{Topic: r.notesTopic, Partitions: 1}); err != nil {
		return nil, err
	}
	if t := r.topics.get(r.notesTopic); !t.compacted {
		return nil, rpc.Errorf(codes.FailedPrecondition, "NOTES_TOPIC", "cannot use topic %s: %s", r.notesTopic,
			cmp.Or(t.illegal, "its cleanup.policy must be compact, or replayed letters would be forgotten"))
	}
	last, err := healer.heal(ctx)
	if err != nil {
		return nil, err
	}
	if r.client, err = startProducer(ctx, r.topics, healer, last); err != nil {
		return nil, err
	}
	return r, nil
}

// Commit makes the writes and the notes, by their keys, visible together. Call
// it only once: a late copy of its last request could end a second transaction.
func (r *Replay) Commit(ctx context.Context, writes []*sink.Write, notes map[string]deadletter.Note) error {
	var records []*kgo.Record
	for key, note := range notes {
		record := note.Record(key)
		record.Topic = r.notesTopic
		records = append(records, &record)
	}
	err := r.client.BeginTransaction()
	if err == nil {
		err = r.produce(ctx, writes, records)
	}
	if err == nil {
		ctx, cancel := r.bounded(ctx)
		defer cancel()
		err = r.client.EndTransaction(ctx, kgo.TryCommit)
	} else {
		abort(r.client)
	}
	if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
		return rpc.Errorf(codes.Aborted, "REPLAY_FENCED", "another replay has started, and ended this one")
	} else if err != nil {
		return fmt.Errorf("committing a replay to Kafka: %w", err)
	}
	return nil
}

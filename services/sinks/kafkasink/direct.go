package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// DirectWriter produces direct writes, and commits no offset. For each batch, call Check and then Deliver.
type DirectWriter struct {
	topics      *topicCache
	outputs     outputCache
	accumulator *accumulator
	producer    *producer
}

func newDirectWriter(cfg *config.Config, admin *kgo.Client) (*DirectWriter, error) {
	accumulator, err := newAccumulator(cfg)
	return &DirectWriter{topics: newTopicCache(cfg, admin), accumulator: accumulator}, err
}

// Close tries to abort an open transaction, and closes the producer.
func (d *DirectWriter) Close() {
	d.producer.abort()
	d.producer.client.Close()
}

// OpenDirect returns a writer that uses no transactions. If a slow caller could
// keep a transaction open, that would hold up the readers of the pipeline's own outputs.
func OpenDirect(cfg *config.Config, admin *kgo.Client) (*DirectWriter, error) {
	d, err := newDirectWriter(cfg, admin)
	if err == nil {
		d.producer, err = newProducer(cfg, clusterFeatures{}, nil)
	}
	return d, err
}

// replayInstance is used instead of an ingest's name in the transactional id that all replays of a pipeline share.
const replayInstance = ":replay"

// OpenReplay returns a writer for the replay of dead letters. The writer fences every earlier replay of the pipeline,
// and aborts what such a replay left open. Before that, OpenReplay ends the group's hanging transactions in the topics that match the templates.
//
// Call Deliver only once on this writer: a delayed copy of the first transaction's last request could end a second transaction.
func OpenReplay(ctx context.Context, cfg *config.Config, log *slog.Logger, admin *kgo.Client, templates []string) (*DirectWriter, error) {
	d, err := newDirectWriter(cfg, admin)
	if err != nil {
		return nil, err
	}
	notesTopic := cfg.OwnTopic(deadletter.NotesTopic)
	ctx, cancel := context.WithTimeout(ctx, startTimeout(cfg))
	defer cancel()
	resolver, err := newHangingResolver(ctx, cfg, log, admin, kafkaconn.TransactionalID(cfg.Kafka.Group, replayInstance), templates)
	if err != nil {
		return nil, err
	}
	if err := d.topics.prepare(ctx, &flowv1.KafkaDestination{Topic: notesTopic, Partitions: 1}); err != nil {
		return nil, err
	}
	if t := d.topics.get(notesTopic); !t.compacted {
		return nil, rpc.Errorf(codes.FailedPrecondition, "NOTES_TOPIC", "cannot use topic %s: %s", notesTopic,
			cmp.Or(t.nameProblem, "its cleanup.policy must be compact, or replayed letters would be forgotten"))
	}
	last, err := resolver.resolveAll(ctx)
	if err != nil {
		return nil, err
	}
	if d.producer, err = startProducer(ctx, resolver, last); err != nil {
		return nil, err
	}
	return d, nil
}

// Check creates the batch's topics, and rejects each write that Kafka would refuse. It produces nothing.
func (d *DirectWriter) Check(ctx context.Context, b *sink.Batch) error {
	d.outputs = outputCache{} // Direct batches share no destinations, so the last batch's entries would only take memory.
	outputs, err := d.outputs.outputsOf(ctx, d.topics, b.Destinations, d.topics.prepare)
	if err != nil {
		return err
	}
	var scratch recordbatch.Headers
	for w := range b.WritesFrom(nil) {
		if out := outputs[w.Target]; out != nil {
			out.check(b, w, &scratch)
		}
	}
	return nil
}

// Deliver returns once the brokers have the Kafka records of the batch that Check was last given. It takes over the batch's data.
// A replay also passes a note for each dead letter, by the note's key. The records and the notes then become visible in one transaction.
func (d *DirectWriter) Deliver(ctx context.Context, b *sink.Batch, notes map[string]deadletter.Note) error {
	for key, note := range notes {
		d.accumulator.addRecord(d.topics.get(d.topics.cfg.OwnTopic(deadletter.NotesTopic)), new(note.Record(key)))
	}
	d.accumulator.addBatch(b, nil, d.outputs.result, nil)
	wire.Release(b.Data)
	err := d.producer.send(ctx, d.accumulator.take())
	if d.producer.transaction == nil {
		return err
	}
	if err == nil {
		ctx, cancel := d.producer.withDeadline(ctx)
		defer cancel()
		err = d.producer.end(ctx, true)
	}
	if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
		return rpc.Errorf(codes.Aborted, "REPLAY_FENCED", "another replay has started, and ended this one")
	} else if err != nil {
		return fmt.Errorf("committing a replay to Kafka: %w", err)
	}
	return nil
}

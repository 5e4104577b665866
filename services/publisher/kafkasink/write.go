package kafkasink

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/publisher/sink"
)

// The sink flushes when it holds this much. More makes larger produce requests, and costs memory.
// A broker's work is by the topic, so with many topics it holds a share for each, up to a limit.
const (
	flushBytes, topicFlushBytes, mostFlushBytes = 4 << 20, 32 << 10, 16 << 20
	flushRecords                                = 32 << 10
)

// pending is what the client has been given since the last flush. Its records
// point into its buffers, so both are reused only once all are confirmed.
type pending struct {
	records []kgo.Record
	buffers [][]byte
	bytes   int
	failure atomic.Pointer[error]
	promise func(*kgo.Record, error)
}

// Write adds a batch's records and dead letters to the transaction. It takes over the batch's data.
func (s *Sink) Write(ctx context.Context, b *sink.Batch) error {
	outputs, err := s.outputs(ctx, b.Destinations)
	if err != nil {
		return err
	}
	now := time.Now()
	for w := range b.From(s.marks) {
		var record kgo.Record
		if out := &outputs[w.Target]; out.topic != nil {
			record = out.record(w)
			if reason, detail := out.topic.refusal(&record); reason != "" {
				b.Reject(w, reason, detail)
				continue
			}
		} else if dead := w.Destination.GetDeadLetter(); dead != nil {
			letter := w.Letter(dead.Reason, dead.Detail)
			letter.Key, letter.Value = w.Key, w.Value
			record = s.letterRecord(letter)
		} else {
			continue
		}
		record.Timestamp = now
		if err := s.produce(ctx, &record); err != nil {
			return err
		}
	}
	if err := s.writeRejected(ctx, b.Letters()); err != nil {
		return err
	}
	b.Advance(s.marks, s.moved)
	s.pending.buffers = append(s.pending.buffers, b.Data)
	if s.pending.bytes += cap(b.Data); s.pending.bytes >= min(max(flushBytes, s.topics.count*topicFlushBytes), mostFlushBytes) {
		return s.flush(ctx)
	}
	return nil
}

// output is a batch's destination, made ready. Its topic is nil if it is not Kafka's.
type output struct {
	topic       *topic
	headers     []kgo.RecordHeader
	headerNames []string
}

func (s *Sink) outputs(ctx context.Context, destinations []*flowv1.Destination) ([]output, error) {
	var wanted []*flowv1.KafkaDestination
	for _, d := range destinations {
		if to := d.GetKafka(); to != nil {
			wanted = append(wanted, to)
		}
	}
	if err := s.topics.prepare(ctx, wanted...); err != nil {
		return nil, err
	}
	if err := s.checkHanging(ctx); err != nil {
		return nil, err
	}
	outputs := make([]output, len(destinations))
	for i, d := range destinations {
		if to := d.GetKafka(); to != nil {
			outputs[i] = output{topic: s.topics.get(to.Topic), headerNames: to.HeaderNames}
			for _, h := range to.Headers {
				outputs[i].headers = append(outputs[i].headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
			}
		}
	}
	return outputs, nil
}

func (o *output) record(w *sink.Write) kgo.Record {
	headers := o.headers
	if len(o.headerNames) > 0 {
		headers = append(make([]kgo.RecordHeader, 0, len(headers)+len(o.headerNames)), headers...)
		for _, name := range o.headerNames {
			if value := w.HeaderValues.Next(); value != nil {
				headers = append(headers, kgo.RecordHeader{Key: name, Value: value})
			}
		}
	}
	// The partitioner reads Partition as the source's.
	return kgo.Record{Topic: o.topic.name, Partition: w.Source.Number, Key: w.Key, Value: w.Value, Headers: headers}
}

// writeRejected fetches the originals of writes that a sink refused. That is
// rare, and cheaper than sending every original along with its outputs.
func (s *Sink) writeRejected(ctx context.Context, letters []deadletter.Letter) error {
	if len(letters) == 0 {
		return nil
	}
	offsets := map[mark.Partition][]int64{}
	for _, letter := range letters {
		if letter.Offset >= s.marks[letter.Source].Offset {
			offsets[letter.Source] = append(offsets[letter.Source], letter.Offset)
		}
	}
	readCtx, cancel := s.bounded(ctx)
	defer cancel()
	for p, wanted := range offsets {
		originals, err := kafkaconn.ReadAt(readCtx, s.cfg, p, wanted...)
		if err != nil {
			return fmt.Errorf("fetching the original of a dead letter: %w", err)
		}
		for _, letter := range letters {
			if letter.Source != p || letter.Offset < s.marks[p].Offset {
				continue
			}
			if original := originals[letter.Offset]; original != nil && !letter.Omitted {
				letter.Key, letter.Value = original.Key, original.Value
			} else {
				letter.Omitted = true
			}
			if err := s.produce(ctx, new(s.letterRecord(letter))); err != nil {
				return err
			}
		}
	}
	return nil
}

// TakeLetterCount returns how many dead letters were written since it was last called.
func (s *Sink) TakeLetterCount() (n int) {
	n, s.letters = s.letters, 0
	return n
}

func (s *Sink) letterRecord(letter deadletter.Letter) kgo.Record {
	s.letters++
	letter.TopicID = deadletter.TopicID(s.topicIDs[letter.Source.Topic])
	dead, record := s.topics.get(s.cfg.DeadTopic()), letter.Record()
	if recordSize(&record) > dead.maxBytes {
		letter.Omitted = true
		record = letter.Record()
	}
	record.Topic = dead.name
	return record
}

// produce hands the client a copy of a record, and begins a transaction if none is open.
func (s *Sink) produce(ctx context.Context, record *kgo.Record) error {
	if s.producer == nil {
		if err := s.begin(ctx); err != nil {
			return fmt.Errorf("beginning a Kafka transaction: %w", err)
		}
	}
	p := &s.pending
	if len(p.records) == cap(p.records) {
		if err := s.confirm(ctx); err != nil {
			return err
		}
		if cap(p.records) < flushRecords {
			p.records = make([]kgo.Record, 0, max(4*cap(p.records), flushRecords>>6))
		}
	}
	p.records = append(p.records, *record)
	s.client.Produce(context.Background(), &p.records[len(p.records)-1], p.promise)
	return nil
}

func (s *Sink) begin(ctx context.Context) error {
	s.pending.promise = func(r *kgo.Record, err error) {
		if err != nil {
			s.pending.failure.CompareAndSwap(nil, new(fmt.Errorf("producing to Kafka topic %s: %w", r.Topic, err)))
		}
	}
	if err := s.client.BeginTransaction(); err != nil {
		return err
	}
	var err error
	s.producer, err = s.currentProducer(ctx)
	return err
}

// confirm waits until the brokers have every record.
func (s *Sink) confirm(ctx context.Context) error {
	if len(s.pending.records) == 0 {
		return nil
	}
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	if err := s.client.Flush(ctx); err != nil {
		return fmt.Errorf("producing to Kafka: the brokers did not confirm within %s: %w", s.cfg.Kafka.SessionTimeout.AsDuration(), err)
	}
	if failure := s.pending.failure.Load(); failure != nil {
		return *failure
	}
	clear(s.pending.records)
	s.pending.records = s.pending.records[:0]
	return nil
}

// flush confirms all records and recycles the batches that they came from.
func (s *Sink) flush(ctx context.Context) error {
	if err := s.confirm(ctx); err != nil {
		return err
	}
	for _, buffer := range s.pending.buffers {
		wire.Release(buffer)
	}
	clear(s.pending.buffers)
	s.pending.buffers, s.pending.bytes = s.pending.buffers[:0], 0
	return nil
}

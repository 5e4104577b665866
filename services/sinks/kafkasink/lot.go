package kafkasink

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// The sink sends a lot when it holds this much. More makes larger produce requests, and costs memory.
// A broker's work is by the topic, so with many topics it holds a share for each, up to a limit.
const (
	lotBytes, topicLotBytes, mostLotBytes = 4 << 20, 32 << 10, 16 << 20
	fewestLotRecords, mostLotRecords      = 512, 16 << 10
)

// lot is records that go to the brokers together. One is filled while the one
// before is on its way. Its records point into its buffers, so both are reused
// only once all are confirmed.
type lot struct {
	records []kgo.Record
	buffers [][]byte
	bytes   int
	// unconfirmed counts its records without an answer, and one more while it is being filled.
	unconfirmed atomic.Int32
	// answered ends when that is 0.
	answered context.Context
	promise  func(*kgo.Record, error)
	finish   context.CancelFunc
	failure  atomic.Pointer[error]
}

// newLot reuses the memory of a lot that is confirmed, and makes room for so many records.
func newLot(old *lot, records int) *lot {
	old.release()
	l := &lot{records: old.records, buffers: old.buffers}
	if records = min(max(records, fewestLotRecords), mostLotRecords); records > cap(l.records) {
		l.records = make([]kgo.Record, 0, records)
	}
	l.unconfirmed.Store(1)
	l.answered, l.finish = context.WithCancel(context.Background())
	l.promise = func(r *kgo.Record, err error) {
		if err != nil {
			l.failure.CompareAndSwap(nil, new(fmt.Errorf("producing to Kafka topic %s: %w", r.Topic, err)))
		}
		l.countDown()
	}
	return l
}

// release recycles the buffers of a lot that is confirmed.
func (l *lot) release() {
	for _, buffer := range l.buffers {
		wire.Release(buffer)
	}
	clear(l.records)
	clear(l.buffers)
	l.records, l.buffers = l.records[:0], l.buffers[:0]
}

func (l *lot) countDown() {
	if l.unconfirmed.Add(-1) == 0 {
		l.finish()
	}
}

// produce hands the client a copy of a record, and begins a transaction if none is open.
func (s *Sink) produce(ctx context.Context, record *kgo.Record) error {
	if s.producer == nil {
		if err := s.begin(ctx); err != nil {
			return fmt.Errorf("beginning a Kafka transaction: %w", err)
		}
	}
	if len(s.filling.records) == cap(s.filling.records) {
		if err := s.send(ctx); err != nil {
			return err
		}
	}
	l := s.filling
	l.records = append(l.records, *record)
	l.unconfirmed.Add(1)
	s.client.Produce(context.Background(), &l.records[len(l.records)-1], l.promise)
	return nil
}

// SendAtOnce has a small round go to each broker in one request, as a broker that
// throttles would hold up a second request. Call it only between rounds.
func (s *Sink) SendAtOnce() {
	if cap(s.filling.records) < mostLotRecords && len(s.filling.records) == 0 {
		s.filling.records = make([]kgo.Record, 0, mostLotRecords)
	}
}

// hold keeps the data of a batch until its records are confirmed. Those in the lot before are confirmed sooner.
func (s *Sink) hold(ctx context.Context, data []byte) error {
	if s.sent.answered.Err() != nil && s.sent.failure.Load() == nil {
		s.sent.release()
	}
	l := s.filling
	l.buffers, l.bytes = append(l.buffers, data), l.bytes+cap(data)
	if l.bytes >= min(max(lotBytes, s.topics.count*topicLotBytes), mostLotBytes) {
		return s.send(ctx)
	}
	return nil
}

// send closes the filled lot. Waiting for the one before also has the client send this one, even if there is nothing to wait for.
func (s *Sink) send(ctx context.Context) error {
	if err := s.await(ctx, s.sent); err != nil {
		return err
	}
	l, records := s.filling, cap(s.filling.records)
	if len(l.records) == records {
		records *= 2
	}
	s.filling, s.sent = newLot(s.sent, records), l
	l.countDown()
	return nil
}

// flush waits until the brokers have every record.
func (s *Sink) flush(ctx context.Context) error {
	if err := s.send(ctx); err != nil {
		return err
	}
	return s.send(ctx)
}

// await has the client send all that it holds, and returns once a lot is confirmed.
func (s *Sink) await(ctx context.Context, l *lot) error {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	defer context.AfterFunc(l.answered, cancel)()
	if err := s.client.Flush(ctx); l.answered.Err() == nil {
		return fmt.Errorf("producing to Kafka: the brokers did not confirm within %s: %w", s.cfg.Kafka.SessionTimeout.AsDuration(), err)
	}
	if failure := l.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

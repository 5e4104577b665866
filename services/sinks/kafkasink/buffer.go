package kafkasink

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// The producer sends a buffer once the buffer holds bufferBytes. A higher limit makes larger produce requests, and costs memory.
// A broker does some work for each topic in a request, so with many topics the limit is bufferBytesPerTopic for each topic, up to maxBufferBytes.
const (
	bufferBytes, bufferBytesPerTopic, maxBufferBytes = 4 << 20, 32 << 10, 16 << 20
	minBufferRecords, maxBufferRecords               = 512, 16 << 10
)

// produceBuffer holds records that go to the brokers together. The producer fills one buffer while the previous buffer is being sent.
// The records point into the batches' data, so the records and the data are reused only after the brokers have confirmed every record.
type produceBuffer struct {
	records []kgo.Record
	// data has the Data of each batch that ended in this buffer, and bytes is their total capacity.
	data  [][]byte
	bytes int
	// unconfirmed counts the records without a response, plus one while the buffer is being filled.
	unconfirmed atomic.Int32
	// confirmed ends when unconfirmed reaches 0.
	confirmed     context.Context
	markConfirmed context.CancelFunc
	// onResponse is the client's callback for each record. It keeps the first error in failure.
	onResponse func(*kgo.Record, error)
	failure    atomic.Pointer[error]
}

// newProduceBuffer returns a buffer with room for the given number of records. It reuses the memory of an old buffer, which must be confirmed.
func newProduceBuffer(old *produceBuffer, records int) *produceBuffer {
	old.release()
	b := &produceBuffer{records: old.records, data: old.data}
	b.reserve(records)
	b.unconfirmed.Store(1)
	b.confirmed, b.markConfirmed = context.WithCancel(context.Background())
	b.onResponse = func(r *kgo.Record, err error) {
		if err != nil {
			b.failure.CompareAndSwap(nil, new(fmt.Errorf("producing to Kafka topic %s: %w", r.Topic, err)))
		}
		b.countDown()
	}
	return b
}

// reserve makes room for the given number of records, within the limits. It does nothing
// to a buffer that has records, because the client holds pointers to those records.
func (b *produceBuffer) reserve(records int) {
	if records = min(max(records, minBufferRecords), maxBufferRecords); records > cap(b.records) && len(b.records) == 0 {
		b.records = make([]kgo.Record, 0, records)
	}
}

// release gives the batches' data back to the pool. The buffer must be confirmed.
func (b *produceBuffer) release() {
	for _, data := range b.data {
		wire.Release(data)
	}
	clear(b.records)
	clear(b.data)
	b.records, b.data = b.records[:0], b.data[:0]
}

func (b *produceBuffer) countDown() {
	if b.unconfirmed.Add(-1) == 0 {
		b.markConfirmed()
	}
}

// produce copies a record into the buffer that is being filled, and gives the copy to the client.
func (p *producer) produce(ctx context.Context, record *kgo.Record) error {
	if p.transactional && p.transaction == nil {
		if err := p.beginTransaction(ctx); err != nil {
			return fmt.Errorf("beginning a Kafka transaction: %w", err)
		}
	}
	if len(p.filling.records) == cap(p.filling.records) {
		if err := p.send(ctx); err != nil {
			return err
		}
	}
	b := p.filling
	b.records = append(b.records, *record)
	b.unconfirmed.Add(1)
	p.client.Produce(context.Background(), &b.records[len(b.records)-1], b.onResponse)
	return nil
}

// retainUntilConfirmed takes over the data of a batch whose records have all been produced, and sends the buffer if the buffer is full.
// Some of the batch's records may be in the previous buffer. That is safe, because the previous buffer is confirmed before this buffer is released.
func (p *producer) retainUntilConfirmed(ctx context.Context, data []byte) error {
	if p.sent.confirmed.Err() != nil && p.sent.failure.Load() == nil {
		p.sent.release()
	}
	b := p.filling
	b.data, b.bytes = append(b.data, data), b.bytes+cap(data)
	if b.bytes >= min(max(bufferBytes, p.topics.existingCount*bufferBytesPerTopic), maxBufferBytes) {
		return p.send(ctx)
	}
	return nil
}

// send starts to send the buffer that was being filled, and returns once the previous buffer is confirmed.
//
// No separate call starts the sending. awaitConfirmed flushes the client, and a flush makes the
// client send every record that the client holds. That happens even if the previous buffer is already confirmed.
func (p *producer) send(ctx context.Context) error {
	if err := p.awaitConfirmed(ctx, p.sent); err != nil {
		return err
	}
	filled, records := p.filling, cap(p.filling.records)
	if len(filled.records) == records {
		records *= 2
	}
	p.filling, p.sent = newProduceBuffer(p.sent, records), filled
	filled.countDown()
	return nil
}

// flush returns once the brokers have confirmed every record.
// The first send starts to send the last buffer, and the second send waits for that buffer.
func (p *producer) flush(ctx context.Context) error {
	if err := p.send(ctx); err != nil {
		return err
	}
	return p.send(ctx)
}

// awaitConfirmed makes the client send all its records, but waits only for the records of one buffer.
func (p *producer) awaitConfirmed(ctx context.Context, b *produceBuffer) error {
	ctx, cancel := p.withDeadline(ctx)
	defer cancel()
	defer context.AfterFunc(b.confirmed, cancel)()
	if err := p.client.Flush(ctx); b.confirmed.Err() == nil {
		return fmt.Errorf("producing to Kafka: the brokers did not confirm within %s: %w", p.cfg.Kafka.SessionTimeout.AsDuration(), err)
	}
	if failure := b.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

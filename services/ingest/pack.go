package ingest

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// A batch holds at most this much, or one record.
const (
	batchBytes   = 256 << 10
	batchRecords = 4096
)

// packer turns fetched records into batches whose ranges leave no gap, though
// compaction, aborted transactions and markers leave many between records.
type packer struct {
	// next is where each partition's next range starts.
	next map[mark.Partition]int64
	// send takes over data, and may keep the batch's ranges but not its columns.
	send func(b *flowv1.Records, data []byte) error

	batch flowv1.Records
	parts wire.Packer
}

// fetches sends all of a poll and recycles its records. It says whether the source has more.
func (p *packer) fetches(fetches kgo.Fetches) (backlog bool, err error) {
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, part := range topic.Partitions {
				if len(part.Records) == 0 {
					continue
				}
				source := mark.Partition{Topic: topic.Topic, Number: part.Partition}
				if err := p.partition(source, part.Records); err != nil {
					return false, err
				}
				backlog = backlog || p.next[source] < part.LastStableOffset
			}
		}
	}
	return backlog, p.flush(backlog)
}

func (p *packer) partition(source mark.Partition, records []*kgo.Record) error {
	r := p.newRange(source, p.next[source])
	for _, record := range records {
		if !record.Attrs.IsControl() {
			count := len(p.batch.Offsets)
			if count >= batchRecords || count > 0 && len(p.parts.Data)+len(record.Key)+len(record.Value) > batchBytes {
				if err := p.flush(true); err != nil {
					return err
				}
				r = p.newRange(source, r.Until)
			}
			p.batch.Offsets = append(p.batch.Offsets, record.Offset)
			p.batch.Timestamps = append(p.batch.Timestamps, record.Timestamp.UnixMilli())
			p.parts.Add(record.Key)
			p.parts.Add(record.Value)
			r.Count++
		}
		r.Until = record.Offset + 1
		record.Recycle()
	}
	p.next[source] = r.Until
	return nil
}

func (p *packer) newRange(source mark.Partition, from int64) *flowv1.Range {
	if p.parts.Data == nil {
		p.parts.Data = wire.Buffer(batchBytes)
	}
	r := &flowv1.Range{Topic: source.Topic, Partition: source.Number, From: from, Until: from}
	p.batch.Ranges = append(p.batch.Ranges, r)
	return r
}

func (p *packer) flush(backlog bool) error {
	if len(p.batch.Ranges) == 0 {
		return nil
	}
	b := &p.batch
	b.Backlog, b.Lengths = backlog, p.parts.Lengths
	err := p.send(b, p.parts.Data)
	b.Ranges, b.Offsets, b.Timestamps = nil, b.Offsets[:0], b.Timestamps[:0]
	p.parts = wire.Packer{Lengths: p.parts.Lengths[:0]}
	return err
}

// fetchPools lets the consumer reuse the memory of records that the packer has copied.
var fetchPools pools

type pools struct{ records sync.Pool }

func (*pools) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	return wire.Buffer(4 * len(compressed))
}

func (*pools) PutDecompressBytes(buffer []byte) { wire.Release(buffer) }

func (p *pools) GetRecords(n int) []kgo.Record {
	if records, ok := p.records.Get().(*[]kgo.Record); ok && cap(*records) >= n && cap(*records) <= 4*n {
		return *records
	}
	return make([]kgo.Record, n, n+n/4)
}

func (p *pools) PutRecords(records []kgo.Record) { p.records.Put(&records) }

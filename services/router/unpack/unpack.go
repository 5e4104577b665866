// Package unpack turns record batches, as Kafka stores them, into batches to route.
//
// franz-go checks and decodes them, and leaves out markers and aborted records.
// No key or value is copied: each points into the request or a buffer beside it.
package unpack

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// batchRecords is the most that a batch holds.
const batchRecords = 4096

// Batch is a batch to route. Its ranges leave no gap, though compaction,
// aborted transactions and markers leave many between its entries.
type Batch struct {
	route.Batch
	// buffers is set for a request's last batch, and holds the bytes of all its batches.
	buffers [2][]byte
}

var spare = sync.Pool{New: func() any { return &Batch{} }}

// Release recycles a batch. The batches of one request must be released in order.
func (b *Batch) Release() {
	for _, buffer := range b.buffers {
		wire.Release(buffer)
	}
	clear(b.Entries)
	*b = Batch{Batch: route.Batch{Entries: b.Entries[:0]}}
	spare.Put(b)
}

// Unpacker reads one stream's requests. It belongs to one goroutine.
type Unpacker struct {
	inflater *inflater
	slab     slab
	batches  []*Batch
	answers  uint64
}

// New returns an Unpacker.
func New() *Unpacker { return &Unpacker{inflater: newInflater()} }

// Unpack reads a request that has passed wire.CheckFetched, and takes over its data.
// It returns at least one batch, each of at most batchBytes or one record.
// With an error, the batches hold all that lies before the fault.
func (u *Unpacker) Unpack(fetched *flowv1.Fetched, data []byte, batchBytes int) (batches []*Batch, err error) {
	if !fetched.SameAnswer {
		u.answers++
	}
	u.inflater.begin(len(data))
	u.batches = []*Batch{spare.Get().(*Batch)}
	for stretches, rest := fetched.Stretches, data; len(stretches) > 0 && err == nil; stretches = stretches[1:] {
		s := stretches[0]
		err, rest = u.stretch(s, rest[:s.Size], batchBytes), rest[s.Size:]
	}
	u.last().buffers = [2][]byte{data, u.inflater.end()}
	batches, u.batches = u.batches, nil
	for _, b := range batches {
		b.Fetch = u.answers
	}
	return batches, err
}

func (u *Unpacker) last() *Batch { return u.batches[len(u.batches)-1] }

func (u *Unpacker) stretch(s *flowv1.Stretch, stored []byte, batchBytes int) error {
	answer := &kmsg.FetchResponseTopicPartition{Partition: s.Partition, RecordBatches: stored}
	for _, a := range s.Aborted {
		answer.AbortedTransactions = append(answer.AbortedTransactions,
			kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.ProducerId, FirstOffset: a.FirstOffset})
	}
	defer u.slab.reset()
	read, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Offset: s.From, IsolationLevel: kgo.ReadCommitted(), Pools: []kgo.Pool{&u.slab},
	}, answer, u.inflater, nil)

	b := u.last()
	r := b.open(s, s.From)
	for _, record := range read.Records {
		if record.Offset < r.Until || record.Offset >= s.Until {
			return unreadable(s, r.Until, errors.New("a record's offset lies outside its batch"))
		}
		if n := len(b.Entries); n >= batchRecords || n > 0 && b.Bytes+len(record.Key)+len(record.Value) > batchBytes {
			b = spare.Get().(*Batch)
			u.batches, r = append(u.batches, b), b.open(s, r.Until)
		}
		b.Add(route.Entry{Offset: record.Offset, Timestamp: record.Timestamp.UnixMilli(), Key: record.Key, Value: record.Value})
		r.Epoch = int32(mark.EpochOf(record.LeaderEpoch))
	}
	if read.Err != nil || next != s.Until {
		return unreadable(s, r.Until, cmp.Or(read.Err, errors.New("a record batch is damaged")))
	}
	r.Until, r.Epoch = s.Until, s.Epoch
	return nil
}

// open starts a range.
func (b *Batch) open(s *flowv1.Stretch, from int64) *flowv1.Range {
	r := &flowv1.Range{Topic: s.Topic, Partition: s.Partition, From: from, Until: from}
	b.Ranges = append(b.Ranges, r)
	return r
}

func unreadable(s *flowv1.Stretch, offset int64, cause error) error {
	return fmt.Errorf("%s cannot be read from offset %d: %w; to go on without those records, move it past them with shunt offsets seek",
		mark.PartitionOf(s), offset, cause)
}

// Package unpack turns record batches, as Kafka stores them, into batches to route.
//
// It checks each record batch's CRC, and leaves out markers and aborted records.
// It decompresses only as far as the batches to route are taken, so its memory
// does not depend on how much a request or a record batch holds.
package unpack

import (
	"errors"
	"fmt"
	"sync"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// batchRecords is the most that a batch holds.
const batchRecords = 4096

// Input is a batch to route. Its ranges leave no gap, though compaction,
// aborted transactions and markers leave many between its entries.
type Input struct {
	route.Input
	// data holds the entries' keys and values. It has its full capacity from the first entry on.
	data []byte
}

var spare = sync.Pool{New: func() any { return &Input{} }}

// Release recycles a batch.
func (b *Input) Release() {
	wire.Release(b.data)
	clear(b.Records)
	*b = Input{Input: route.Input{Records: b.Records[:0]}}
	spare.Put(b)
}

// keep copies a key or value into the batch.
func (b *Input) keep(part []byte) []byte {
	if part == nil {
		return nil
	}
	start := len(b.data)
	b.data = append(b.data, part...)
	return b.data[start:len(b.data):len(b.data)]
}

// Unpacker reads one stream's requests. It belongs to one goroutine.
type Unpacker struct {
	records recordbatch.Reader
	answers uint64

	// The request in hand.
	batchBytes int
	take       func(*Input) error
	batch      *Input
	// The stretch in hand, and its range in batch.
	stretch *flowv1.PartitionData
	within  *flowv1.Range
}

// New returns an Unpacker.
func New() *Unpacker { return &Unpacker{} }

// Unpack reads a request that has passed wire.CheckFetched, and takes over its data.
//
// Each batch has at most batchBytes, or one record. Unpack passes all but the
// last to take, whose error stops it, and always returns the last, which may be
// empty. With an error, the batches hold all that lies before the fault.
func (u *Unpacker) Unpack(fetched *flowv1.Fetched, data []byte, batchBytes int, take func(*Input) error) (last *Input, err error) {
	defer wire.Release(data)
	defer u.records.Release()
	if !fetched.SameResponse {
		u.answers++
	}
	u.batchBytes, u.take = batchBytes, take
	u.newBatch()
	rest := data
	for _, u.stretch = range fetched.Partitions {
		u.newRange(u.stretch.From)
		if err := u.readStretch(rest[:u.stretch.Size]); err != nil {
			return u.batch, fmt.Errorf("%s cannot be read from offset %d: %w; to go on without those records, move it past them with shunt offsets seek",
				mark.PartitionOf(u.stretch), u.within.Until, err)
		}
		u.within.Until, u.within.Epoch, rest = u.stretch.Until, u.stretch.Epoch, rest[u.stretch.Size:]
	}
	return u.batch, nil
}

func (u *Unpacker) newBatch() {
	u.batch = spare.Get().(*Input)
	u.batch.Fetch = u.answers
}

func (u *Unpacker) newRange(from int64) {
	u.within = &flowv1.Range{Topic: u.stretch.Topic, Partition: u.stretch.Partition, From: from, Until: from}
	u.batch.Ranges = append(u.batch.Ranges, u.within)
}

// add copies a committed record into the batch in hand, or into a new one if that is full.
func (u *Unpacker) add(e route.InputRecord) error {
	switch {
	case e.Offset < u.stretch.From: // A broker starts with the record batch that holds the offset.
		return nil
	case e.Offset >= u.stretch.Until && u.stretch.Cut:
		return nil
	case e.Offset < u.within.Until || e.Offset >= u.stretch.Until:
		return errors.New("a record's offset lies outside its batch")
	}
	size := len(e.Key) + len(e.Value)
	if n := len(u.batch.Records); n >= batchRecords || n > 0 && u.batch.Bytes+size > u.batchBytes {
		full := u.batch
		u.newBatch()
		u.newRange(u.within.Until)
		if err := u.take(full); err != nil {
			return err
		}
	}
	b := u.batch
	if b.data == nil {
		b.data = wire.Buffer(max(u.batchBytes, size))
	}
	e.Key, e.Value = b.keep(e.Key), b.keep(e.Value)
	b.Add(e)
	return nil
}

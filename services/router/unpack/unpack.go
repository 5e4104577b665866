// Package unpack turns the record batches of a fetch into inputs for routing.
//
// It checks each record batch's CRC, and leaves out transaction markers and
// aborted records. It decompresses only as fast as the caller accepts the
// inputs, so its memory does not depend on the size of a fetch or of a record batch.
//
// Read Unpacker.Unpack first.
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

// maxInputRecords is the largest number of records in one input.
const maxInputRecords = 4096

// Input is a route.Input whose memory comes from pools. Its offset ranges leave no gap,
// although compaction, aborted transactions and markers leave gaps between its records.
type Input struct {
	route.Input
	// data holds the records' keys and values. It gets its full capacity with the first
	// record, so appending never moves the bytes that earlier records point to.
	data []byte
}

var inputPool = sync.Pool{New: func() any { return &Input{} }}

// Release returns the input's memory to the pools. The input must not be used afterwards.
func (in *Input) Release() {
	wire.Release(in.data)
	clear(in.Records)
	*in = Input{Records: in.Records[:0]}
	inputPool.Put(in)
}

// copyBytes copies a key or value into the input's buffer, and returns the copy. nil stays nil.
func (in *Input) copyBytes(part []byte) []byte {
	if part == nil {
		return nil
	}
	start := len(in.data)
	in.data = append(in.data, part...)
	return in.data[start:len(in.data):len(in.data)]
}

// Unpacker reads one stream's fetches. It belongs to one goroutine.
type Unpacker struct {
	records recordbatch.Reader
	// responses counts the brokers' fetch responses. The ingest may cut one response into several fetches.
	responses uint64

	// These are for the current fetch. input is the input that is being filled.
	maxInputBytes int
	emit          func(*Input) error
	input         *Input
	// partition is the part of the fetch that is being read, and currentRange is its offset range in input.
	partition    *flowv1.PartitionData
	currentRange *flowv1.Range
}

// New returns an Unpacker.
func New() *Unpacker { return &Unpacker{} }

// Unpack reads a fetch that has passed wire.CheckFetched. It takes ownership of data, and releases it.
//
// Each input has at most maxInputBytes of keys and values, or else a single record.
// Unpack passes each input except the last to emit, and stops if emit fails. It
// always returns the last input, which may be empty. If some data is unreadable,
// Unpack also returns an error, and the inputs hold all records before that data.
func (u *Unpacker) Unpack(fetched *flowv1.Fetched, data []byte, maxInputBytes int, emit func(*Input) error) (last *Input, err error) {
	defer wire.Release(data)
	defer u.records.Release()
	if !fetched.SameResponse {
		u.responses++
	}
	u.maxInputBytes, u.emit = maxInputBytes, emit
	u.startInput()
	rest := data
	for _, u.partition = range fetched.Partitions {
		u.startRange(u.partition.From)
		if err := u.readPartition(rest[:u.partition.Size]); err != nil {
			return u.input, fmt.Errorf("%s cannot be read from offset %d: %w; to go on without those records, move it past them with shunt offsets seek",
				mark.PartitionOf(u.partition), u.currentRange.Until, err)
		}
		u.currentRange.Until, u.currentRange.Epoch, rest = u.partition.Until, u.partition.Epoch, rest[u.partition.Size:]
	}
	return u.input, nil
}

func (u *Unpacker) startInput() {
	u.input = inputPool.Get().(*Input)
	u.input.Fetch = u.responses
}

func (u *Unpacker) startRange(from int64) {
	u.currentRange = &flowv1.Range{Topic: u.partition.Topic, Partition: u.partition.Partition, From: from, Until: from}
	u.input.Ranges = append(u.input.Ranges, u.currentRange)
}

// addRecord copies a committed record into the current input. If that input is full, it is emitted and a new input is started.
func (u *Unpacker) addRecord(record route.InputRecord) error {
	switch {
	case record.Offset < u.partition.From: // A broker sends the whole record batch that holds the requested offset.
		return nil
	case record.Offset >= u.partition.Until && u.partition.Cut:
		return nil
	case record.Offset < u.currentRange.Until || record.Offset >= u.partition.Until:
		return errors.New("a record's offset lies outside its batch")
	}
	size := len(record.Key) + len(record.Value)
	if n := len(u.input.Records); n >= maxInputRecords || n > 0 && u.input.Bytes+size > u.maxInputBytes {
		full := u.input
		u.startInput()
		u.startRange(u.currentRange.Until)
		if err := u.emit(full); err != nil {
			return err
		}
	}
	in := u.input
	if in.data == nil {
		in.data = wire.Buffer(max(u.maxInputBytes, size))
	}
	record.Key, record.Value = in.copyBytes(record.Key), in.copyBytes(record.Value)
	in.Add(record)
	return nil
}

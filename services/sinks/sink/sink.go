// Package sink defines what a sink must implement, and the batches that a sink is given.
//
// Start with Connector. A Connector makes one Client for each publisher. The Client makes a
// StreamWriter for each pipeline stream, and a DirectWriter for each request of direct writes.
package sink

import (
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Client is a publisher's connection to one store. Any goroutine may use a Client.
type Client interface {
	// NewStreamWriter returns the writer for one pipeline stream. It does no I/O.
	NewStreamWriter(stream *Stream) StreamWriter
	// NewDirectWriter returns a writer for one batch of direct writes.
	//
	// Whatever a pipeline's stream writes to a key after this call must win over the DirectWriter's
	// write to that key. The replay of dead letters relies on this rule, so as never to overwrite a newer row.
	// state is the connection to Redis that the writer must use. In a replay, that connection watches the letters' Redis keys.
	NewDirectWriter(ctx context.Context, state redis.Cmdable) (DirectWriter, error)
	// Ping returns nil if the store responds and accepts the credentials.
	Ping(ctx context.Context) error
	// Close releases the connection.
	Close()
}

// Writer writes batches to one store. One goroutine uses a Writer at a time, and the Writer is not used again after an error.
type Writer interface {
	// Name is the Connector's name.
	Name() string
	// Write takes the store's own writes from a chunk of batches, and ignores all other writes.
	// When Write returns, either the store holds the writes, or each batch has been given a function that waits for that: see Batch.AddWait.
	// A write that can never succeed is not an error. The Writer passes such a write to Batch.Reject, which makes a dead letter.
	Write(ctx context.Context, chunk []*Batch) error
}

// Resumable is a sink, Kafka included, as the start of a stream sees it.
type Resumable interface {
	// Name is the sink's name in positions and in seeks.
	Name() string
	// Marks returns the marks that the sink holds for the stream's partitions. A sink
	// that keeps no marks returns none, and then resumes from the offset-keeper's positions.
	Marks(ctx context.Context) (mark.Positions, error)
	// Begin is called once, after Marks. From then on the sink skips each write that lies below the sink's own start.
	Begin(ctx context.Context, starts Starts) error
}

// StreamWriter writes one pipeline stream to a store. Every store gets a batch before
// Kafka does, so a fact never appears before the rows that came before the fact.
//
// After a crash the store may be given writes again. A StreamWriter must make sure that a repeated
// write never replaces a newer row. Package versions does that for any store that can compare versions.
// Redis is the exception: it has a mark, because its rows share a transaction with Shunt's own state.
type StreamWriter interface {
	Resumable
	Writer
	// WritesInBackground says whether Write uses Batch.AddWait.
	WritesInBackground() bool
	// Check fails if the store has lost something that the store had confirmed. It is called once a second.
	Check(ctx context.Context) error
	// Prune removes the store's stamps that are no longer needed, and returns how many stamps are left.
	// If more than scanAbove stamps are left, Prune also examines the stamps one by one.
	Prune(ctx context.Context, scanAbove int64) (int64, error)
}

// DirectWriter writes one batch that belongs to no pipeline stream. It moves no mark.
type DirectWriter interface {
	Writer
	// Expired says that the writer is too old to keep the rule of Client.NewDirectWriter. The publisher then writes nothing, and makes a new writer.
	Expired() bool
}

// Stream describes a pipeline stream to the stream's writers.
type Stream struct {
	// Open names the group and the source partitions.
	Open *flowv1.Open
	// Committed is the sequence number of the last batch that Kafka has committed.
	Committed atomic.Uint64
}

// Starts says where each sink starts in each partition of a stream, by the sink's name.
type Starts map[string]mark.Positions

// Lowest returns each partition's lowest start offset, which is where the ingest starts to read.
func (s Starts) Lowest() map[mark.Partition]int64 {
	lowest := map[mark.Partition]int64{}
	for _, positions := range s {
		for p, start := range positions {
			if offset, found := lowest[p]; !found || start.Offset < offset {
				lowest[p] = start.Offset
			}
		}
	}
	return lowest
}

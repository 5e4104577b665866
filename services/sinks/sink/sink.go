// Package sink is the seam between the publisher and the places that it writes to.
//
// A sink serves one stream and is dropped at its first error. One goroutine
// uses it at a time.
package sink

import (
	"context"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Sink is what all sinks share.
type Sink interface {
	// Name is the sink's name in positions and in seeks.
	Name() string
	// Marks returns the marks that the sink holds for the stream's partitions.
	Marks(ctx context.Context) (mark.Positions, error)
	// Begin sets where the sink starts. It skips writes that lie below.
	Begin(ctx context.Context, starts mark.Positions) error
}

// Store is a sink whose writes show at once. Every store gets a batch before
// Kafka does, so a fact never appears before the rows that came before it.
type Store interface {
	Sink
	// Write returns once the store holds the batches, or has left them a way to
	// wait for that: see Batch.SettleWith. A write that can never succeed is no
	// error: the store passes it to its batch's Reject.
	Write(ctx context.Context, batches []*Batch) error
	// Check fails if the store has lost something that it confirmed.
	Check(ctx context.Context) error
	// Prune removes the store's stamps that are no longer needed, and returns how
	// many are left. With more than scanAbove, it looks at them one by one.
	Prune(ctx context.Context, scanAbove int64) (int64, error)
}

package publisher

import (
	"context"
	"time"

	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

const (
	// chunkBytes is the size at which a chunk ends. The limit bounds how long one transaction keeps Redis from serving its other clients.
	chunkBytes = 2 << 20
	// chunkLinger is how long a chunk waits for more batches under a backlog. A larger chunk costs the stores less for each row.
	chunkLinger = 20 * time.Millisecond
	// checkInterval is how soon an idle stream notices that a store has lost data.
	checkInterval = time.Second
)

// storeLoop writes the batches to every store, and then passes the batches on.
func (s *stream) storeLoop(ctx context.Context, in <-chan *sink.Batch, out chan<- *sink.Batch) error {
	check := time.NewTicker(checkInterval)
	defer check.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-check.C:
			if err := s.checkStores(ctx); err != nil {
				return err
			}
		case b, more := <-in:
			if !more {
				close(out)
				return nil
			}
			if err := s.storeChunk(ctx, collectChunk(b, in), out); err != nil {
				return err
			}
		}
	}
}

// collectChunk returns first and the batches that are waiting in the queue, up to chunkBytes.
// While the last batch says that more batches follow, collectChunk also waits for those, but at most chunkLinger in all.
func collectChunk(first *sink.Batch, queue <-chan *sink.Batch) []*sink.Batch {
	chunk, lingerOver := []*sink.Batch{first}, time.After(chunkLinger)
	for last, size := first, queueWeight(first); size < chunkBytes && (last.Backlog || len(queue) > 0); size += queueWeight(last) {
		select {
		case last = <-queue:
		case <-lingerOver:
			return chunk
		}
		if last == nil { // The queue is closed.
			break
		}
		chunk = append(chunk, last)
	}
	return chunk
}

func (s *stream) storeChunk(ctx context.Context, chunk []*sink.Batch, out chan<- *sink.Batch) error {
	for _, store := range s.storeWriters {
		began := time.Now()
		if err := store.Write(ctx, chunk); err != nil {
			return err
		}
		s.meters.observeWrite(store.Name(), began)
	}
	for _, b := range chunk {
		out <- b
	}
	return nil
}

// checkStores fails if a store has lost data. It also prunes and counts the stores' stamps.
func (s *stream) checkStores(ctx context.Context) error {
	// Each store starts to scan its stamps early enough that all stores together stay below redis.max_stamps.
	scanAbove := int64(s.cfg.Redis.MaxStamps) / int64(len(s.storeWriters)+1)
	var stamps int64
	for _, store := range s.storeWriters {
		if err := store.Check(ctx); err != nil {
			return err
		}
		left, err := store.Prune(ctx, scanAbove)
		if err != nil {
			return err
		}
		stamps += left
	}
	s.stamps.Store(stamps)
	return nil
}

// awaitStoresLoop passes each batch on once the stores hold the batch. If commitLoop did this waiting,
// a slow store would keep a Kafka transaction open, and the readers of the output topics would have to wait.
func awaitStoresLoop(ctx context.Context, in <-chan *sink.Batch, out chan<- *sink.Batch) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case b, more := <-in:
			if !more {
				close(out)
				return nil
			}
			if err := b.AwaitStores(); err != nil {
				return err
			}
			out <- b
		}
	}
}

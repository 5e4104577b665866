package publisher

import (
	"context"
	"time"

	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

const (
	// chunkBytes is about the size of the largest chunk. The limit bounds how long one transaction keeps Redis from serving its other clients.
	chunkBytes = 1 << 20
	// checkInterval is how soon an idle stream notices that a store has lost data.
	checkInterval = time.Second
)

// storeLoop writes the batches to every store, and then passes the batches on. The batches that are already waiting make one chunk.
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
			chunk := []*sink.Batch{b}
			for size := len(b.Data); size < chunkBytes/2 && len(in) > 0; size += len(b.Data) {
				b = <-in
				chunk = append(chunk, b)
			}
			if err := s.storeChunk(ctx, chunk, out); err != nil {
				return err
			}
		}
	}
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
		if err := enqueue(ctx, out, b); err != nil {
			return err
		}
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
			if err := enqueue(ctx, out, b); err != nil {
				return err
			}
		}
	}
}

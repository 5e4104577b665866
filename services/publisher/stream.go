package publisher

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/publisher/lateletters"
	"github.com/shunt-cdc/shunt/services/sinks/kafkasink"
	"github.com/shunt-cdc/shunt/services/sinks/redissink"
	"github.com/shunt-cdc/shunt/services/sinks/searchsink"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

const (
	// The queues, in batches, let the stores work on while Kafka commits. When
	// they are full, gRPC's flow control holds up the router and then the ingest.
	receivedQueue, storedQueue = 2, 6
	// chunkBytes bounds how long one transaction keeps Redis from its other clients.
	chunkBytes = 1 << 20
	// checkInterval is how soon an idle stream notices that a store lost data.
	checkInterval = time.Second
)

// stream is one call of Publish. After the handshake three goroutines pass each
// batch along: receive, store and commit. Only commit replies. With OpenSearch,
// which takes several requests at a time, settle comes before commit.
type stream struct {
	*service
	peer      publisherv1.Publisher_PublishServer
	stores    []sink.Store
	redisSink *redissink.Sink
	kafkaSink *kafkasink.Sink
	late      *lateletters.Finder
	// committed is the sequence of the last batch that Kafka has committed.
	committed atomic.Uint64
	// stamps is how many stamps the stores had at the last check.
	stamps atomic.Int64
}

func (s *stream) run(ctx context.Context) error {
	req, err := s.peer.Recv()
	if err != nil {
		return err
	}
	open := req.GetOpen()
	if err := checkOpen(open, s.cfg.Kafka.Group); err != nil {
		return err
	}
	// Earlier streams are fenced first. Until then they could still move the marks.
	if s.kafkaSink, err = kafkasink.Open(ctx, s.cfg, s.log, s.kafka, open); err != nil {
		return err
	}
	defer s.kafkaSink.Close()
	s.redisSink = redissink.New(s.redis, open, redisconn.Expires(s.cfg), &s.committed)
	s.stores = []sink.Store{s.redisSink}
	if s.search != nil {
		s.stores = append(s.stores, searchsink.New(s.search, s.redis, open, &s.committed))
	}
	next, err := s.begin(ctx, open)
	if err != nil {
		return err
	}

	received, stored := make(chan *sink.Batch, receivedQueue), make(chan *sink.Batch, storedQueue)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	tasks, ctx := errgroup.WithContext(ctx)
	// Nothing waits for this one: Recv can't be cancelled, and returns when the call does.
	go func() {
		if err := s.receive(ctx, next, received); err != nil {
			fail(err)
		}
	}()
	written := stored
	if s.search != nil {
		written = make(chan *sink.Batch, storedQueue)
		tasks.Go(func() error { return settle(ctx, written, stored) })
	}
	tasks.Go(func() error { return s.store(ctx, received, written) })
	tasks.Go(func() error { return s.commit(ctx, stored) })
	if tasks.Wait() != nil {
		return context.Cause(ctx)
	}
	return nil
}

// begin sends the marks up, and starts the sinks where the answer says.
func (s *stream) begin(ctx context.Context, open *flowv1.Open) (frontier, error) {
	var sinks []sink.Sink
	for _, store := range s.stores {
		sinks = append(sinks, store)
	}
	sinks = append(sinks, s.kafkaSink)
	opened, err := readMarks(ctx, sinks, open)
	if err != nil {
		return nil, err
	}
	if err := s.reply(&flowv1.Reply{Kind: &flowv1.Reply_Opened{Opened: opened}}); err != nil {
		return nil, err
	}
	req, err := s.peer.Recv()
	if err != nil {
		return nil, err
	}
	starts, next, err := checkBegin(req.GetBegin(), opened)
	if err != nil {
		return nil, err
	}
	s.redisSink.NoteStarts(next, starts[mark.Kafka])
	s.late = lateletters.NewFinder(open, starts)
	for _, each := range sinks {
		if err := each.Begin(ctx, starts[each.Name()]); err != nil {
			return nil, err
		}
	}
	return next, nil
}

func (s *stream) reply(reply *flowv1.Reply) error {
	return s.peer.Send(&publisherv1.PublishResponse{Reply: reply})
}

func (s *stream) receive(ctx context.Context, next frontier, out chan<- *sink.Batch) error {
	var destinations wire.DestinationDecoder
	for {
		req, err := s.peer.Recv()
		if errors.Is(err, io.EOF) {
			close(out)
			return nil
		} else if err != nil {
			return err
		}
		writes := req.GetWrites()
		if writes == nil {
			return rpc.Invalidf("expected writes after begin")
		}
		if err = destinations.Decode(writes); err == nil {
			err = wire.CheckWrites(writes, req.Data)
		}
		if err != nil {
			return rpc.Invalidf("batch %d: %v", writes.Sequence, err)
		}
		b := &sink.Batch{Writes: writes, Data: req.Data}
		if s.search == nil && b.ForOpenSearch() {
			return errNoOpenSearch
		}
		if err := next.advance(writes.Ranges); err != nil {
			return err
		}
		if err := pass(ctx, out, b); err != nil {
			return err
		}
	}
}

func pass(ctx context.Context, out chan<- *sink.Batch, b *sink.Batch) error {
	select {
	case out <- b:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// store writes batches to every store, as many at a time as are waiting.
func (s *stream) store(ctx context.Context, in <-chan *sink.Batch, out chan<- *sink.Batch) error {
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

func (s *stream) checkStores(ctx context.Context) error {
	var stamps int64
	for _, store := range s.stores {
		if err := store.Check(ctx); err != nil {
			return err
		}
		left, err := store.Prune(ctx, int64(s.cfg.Redis.MaxStamps)/int64(len(s.stores)+1))
		if err != nil {
			return err
		}
		stamps += left
	}
	s.stamps.Store(stamps)
	return nil
}

func (s *stream) storeChunk(ctx context.Context, chunk []*sink.Batch, out chan<- *sink.Batch) error {
	for _, store := range s.stores {
		began := time.Now()
		if err := store.Write(ctx, chunk); err != nil {
			return err
		}
		s.meters.wrote(store.Name(), began)
	}
	for _, b := range chunk {
		if err := pass(ctx, out, b); err != nil {
			return err
		}
	}
	return nil
}

// settle passes each batch on once the stores hold it. Waiting in commit would
// keep a transaction open, and its readers waiting, while a store is slow.
func settle(ctx context.Context, in <-chan *sink.Batch, out chan<- *sink.Batch) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case b, more := <-in:
			if !more {
				close(out)
				return nil
			}
			if err := b.Settle(); err != nil {
				return err
			}
			if err := pass(ctx, out, b); err != nil {
				return err
			}
		}
	}
}

package publisher

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/publisher/lateletters"
	"github.com/shunt-cdc/shunt/services/sinks/kafkasink"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// The queues between a stream's stages let the stores work while Kafka commits. All queues share one limit
// in bytes. Once the limit is reached, the stream stops receiving, which slows down the router, and then the ingest.
const (
	// queueBytes has room for one chunk that is being collected, and for one chunk that is being added to Kafka's record batches.
	queueBytes = 2*chunkBytes + 1<<20
	// backgroundQueueBytes is the limit if a store writes in the background, and so works on several chunks at once.
	backgroundQueueBytes = 2 * queueBytes
	// minBatchBytes is what the smallest batch counts for.
	minBatchBytes = 8 << 10
	// queueLength is so large that only the limit in bytes has an effect.
	queueLength = backgroundQueueBytes / minBatchBytes
)

// queueWeight is how much of the queues' limit a batch takes. A very large batch takes only a part, or the stages could not overlap.
func queueWeight(b *sink.Batch) int64 {
	const columnBytesPerWrite = 32
	return int64(min(max(len(b.Data)+columnBytesPerWrite*len(b.Targets), minBatchBytes), queueBytes/2))
}

// stream is one call of Publish. After the handshake, each batch passes through these stages, and each stage is one goroutine:
//
//	receiveLoop -> storeLoop -> awaitStoresLoop -> commitLoop
//
// awaitStoresLoop runs only if a store writes in the background. Only commitLoop sends replies.
type stream struct {
	*service
	peer publisherv1.Publisher_PublishServer
	// shared is what the stores' writers know of the stream.
	shared       sink.Stream
	storeWriters []sink.StreamWriter
	kafkaWriter  *kafkasink.StreamWriter
	lateLetters  *lateletters.Finder
	// queueRoom enforces the queues' limit. receiveLoop acquires each batch's queueWeight, and commitLoop releases that weight.
	queueRoom *semaphore.Weighted
	// stamps is how many stamps the stores had at the last check. Each ack tells the number to the ingest.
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
	if s.kafkaWriter, err = kafkasink.OpenStream(ctx, s.cfg, s.log, s.kafka, open); err != nil {
		return err
	}
	defer s.kafkaWriter.Close()
	s.shared.Open = open
	for _, store := range s.stores {
		s.storeWriters = append(s.storeWriters, store.NewStreamWriter(&s.shared))
	}
	starts, err := s.handshake(ctx, open)
	if err != nil {
		return err
	}
	s.lateLetters = lateletters.NewFinder(open, starts)
	return s.runStages(ctx, starts)
}

// runStages returns when the router has closed the stream and every batch is acked, or when a stage fails.
func (s *stream) runStages(ctx context.Context, starts sink.Starts) error {
	received, stored := make(chan *sink.Batch, queueLength), make(chan *sink.Batch, queueLength)
	inBackground := slices.ContainsFunc(s.storeWriters, sink.StreamWriter.WritesInBackground)
	if s.queueRoom = semaphore.NewWeighted(queueBytes); inBackground {
		s.queueRoom = semaphore.NewWeighted(backgroundQueueBytes)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	tasks, ctx := errgroup.WithContext(ctx)
	// This goroutine is not one of the tasks, because Recv can't be cancelled. Recv returns when Publish has returned.
	go func() {
		if err := s.receiveLoop(ctx, starts.Lowest(), received); err != nil {
			fail(err)
		}
	}()
	started := stored
	if inBackground {
		started = make(chan *sink.Batch, queueLength)
		tasks.Go(func() error { return awaitStoresLoop(ctx, started, stored) })
	}
	tasks.Go(func() error { return s.storeLoop(ctx, received, started) })
	tasks.Go(func() error { return s.commitLoop(ctx, stored) })
	if tasks.Wait() != nil {
		return context.Cause(ctx)
	}
	return nil
}

func (s *stream) reply(reply *flowv1.Reply) error {
	return s.peer.Send(&publisherv1.PublishResponse{Reply: reply})
}

// receiveLoop checks each batch that the router sends, and queues the batch. It closes out when the router closes the stream.
func (s *stream) receiveLoop(ctx context.Context, next nextOffsets, out chan<- *sink.Batch) error {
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
		if err := s.requireConfigured(writes.Destinations...); err != nil {
			return err
		}
		if err := next.advance(writes.Ranges); err != nil {
			return err
		}
		b := &sink.Batch{Writes: writes, Data: req.Data}
		if err := s.queueRoom.Acquire(ctx, queueWeight(b)); err != nil {
			return err
		}
		out <- b
	}
}

// nextOffsets holds the offset at which each partition's next range must start.
type nextOffsets map[mark.Partition]int64

// advance moves past a batch's ranges. It refuses a range that leaves a gap, because a mark would then jump over records that no sink has seen.
func (n nextOffsets) advance(ranges []*flowv1.Range) error {
	for _, r := range ranges {
		p := mark.PartitionOf(r)
		if next, begun := n[p]; !begun || r.From != next {
			return rpc.Invalidf("%.300s: a range starts at %d, which is not where the last one ended", p, r.From)
		}
		n[p] = r.Until
	}
	return nil
}

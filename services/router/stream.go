package router

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/router/route"
	"github.com/shunt-cdc/shunt/services/router/unpack"
)

// maxWorkers bounds a stream's memory on a large machine. One ingest can't feed more.
const maxWorkers = 8

// roomBytes bounds the records that a stream has between reading and sending. A larger record goes alone.
const roomBytes = 32 << 20

// stream joins an ingest's stream to a publisher's. The handler's goroutine
// alone sends up, forward alone sends down, and each batch has a goroutine of
// its own. Any of them ends the stream by calling end.
type stream struct {
	*server
	up   routerv1.Router_SplitServer
	down publisherv1.Publisher_PublishClient
	end  context.CancelCauseFunc
	// idle holds the splitters that are not in use, or nil for each not made yet.
	idle chan *route.Splitter
	// queue holds the requests for the publisher, in order.
	queue   chan *job
	room    *semaphore.Weighted
	replies chan *flowv1.Reply
	ledger  ackLedger
	// unreadable is set, before queue is closed, if the source could not be read any further.
	unreadable atomic.Pointer[error]
}

// job is what one request or batch of the ingest gives the publisher.
type job struct {
	// parts is closed after the last part, or once err is set.
	parts chan part
	err   error
	// weight is what the job holds of the stream's room.
	weight int64
}

// part is one request for the publisher.
type part struct {
	request *publisherv1.PublishRequest
	// completes is the sequence of the ingest's request that ends with these writes, or 0.
	completes uint64
}

// passOn returns a job for a request that needs no routing.
func passOn(request *publisherv1.PublishRequest, err error) *job {
	j := &job{parts: make(chan part, 1), err: err}
	if err == nil {
		j.parts <- part{request: request}
	}
	close(j.parts)
	return j
}

func (s *server) Split(up routerv1.Router_SplitServer) error {
	ctx, end := context.WithCancelCause(up.Context())
	defer end(nil)
	down, err := s.publisher.Publish(ctx)
	if err != nil {
		return s.errNoPublisher(err)
	}
	workers := min(runtime.GOMAXPROCS(0), maxWorkers)
	st := &stream{
		server: s, up: up, down: down, end: end,
		idle: make(chan *route.Splitter, workers), queue: make(chan *job, workers), replies: make(chan *flowv1.Reply),
		room: semaphore.NewWeighted(roomBytes),
	}
	for range workers {
		st.idle <- nil
	}
	go st.receive(ctx)
	go st.forward(ctx)
	go st.collect(ctx)
	if err := st.reply(ctx); !errors.Is(err, io.EOF) {
		return rpc.Status(err)
	}
	if err := st.unreadable.Load(); err != nil {
		return *err
	}
	return nil
}

// receive queues what the ingest sends, until it has sent all.
func (st *stream) receive(ctx context.Context) {
	// state is for the next batch.
	state := st.liveState()
	state.turn, state.sightings.turn = ready, ready
	source := unpack.New()
	for ctx.Err() == nil {
		request, err := st.up.Recv()
		if errors.Is(err, io.EOF) {
			close(st.queue)
			return
		}
		if err != nil {
			st.end(err)
			return
		}
		var j *job
		switch kind := request.Kind.(type) {
		case *routerv1.SplitRequest_Open:
			kind.Open.OutputTopics = st.routes.plan().OutputTopics()
			j = passOn(&publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Open{Open: kind.Open}}, nil)
			state.holders = newHolders(kind.Open.GetPartitions())
		case *routerv1.SplitRequest_Begin:
			j = passOn(&publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Begin{Begin: kind.Begin}}, nil)
		case *routerv1.SplitRequest_Fetched:
			if err := st.take(ctx, source, kind.Fetched, request.Data, &state); err != nil {
				// The stream drains first, so that a seek past the fault skips nothing before it.
				st.unreadable.Store(&err)
				close(st.queue)
				return
			}
			continue
		default:
			j = passOn(nil, rpc.Invalidf("expected open, begin or fetched; is the ingest of the same version as the router?"))
		}
		st.enqueue(ctx, j)
	}
}

// ready is the done channel of what needs no waiting for.
var ready = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (st *stream) enqueue(ctx context.Context, j *job) {
	select {
	case st.queue <- j:
	case <-ctx.Done():
	}
}

// take starts a job for each batch that the fetched records make.
func (st *stream) take(ctx context.Context, source *unpack.Unpacker, fetched *flowv1.Fetched, data []byte, state *redisState) error {
	if err := wire.CheckFetched(fetched, data); err != nil {
		return rpc.Invalidf("request %d: %v", fetched.Sequence, err)
	}
	last, fault := source.Unpack(fetched, data, st.routes.plan().InputBytes(), func(batch *unpack.Input) error {
		return st.start(ctx, batch, origin{fetched, false}, state)
	})
	if err := st.start(ctx, last, origin{fetched, fault == nil}, state); err != nil {
		return err
	}
	if fault != nil {
		return rpc.Errorf(codes.DataLoss, "UNREADABLE_SOURCE", "%v", fault)
	}
	return nil
}

// origin is the request that a batch came from.
type origin struct {
	*flowv1.Fetched
	// ends says that the batch is the request's last.
	ends bool
}

// start routes a batch in the background, as soon as there is room and a splitter is free.
// The batch is done only after the one before it, whose done channel is next.turn.
func (st *stream) start(ctx context.Context, batch *unpack.Input, from origin, next *redisState) error {
	j := &job{parts: make(chan part, 1), weight: int64(min(batch.Bytes, roomBytes))}
	if err := st.room.Acquire(ctx, j.weight); err != nil {
		return err
	}
	splitter := <-st.idle
	// The plan is chosen here, in the order of the batches, so that new routes take over between two of them.
	if plan := st.routes.plan(); splitter == nil || splitter.Plan() != plan {
		splitter = plan.NewSplitter(&st.stats)
	}
	state, done, sighted := *next, make(chan struct{}), make(chan struct{})
	state.sightings.pass = sync.OnceFunc(func() { close(sighted) })
	next.turn, next.sightings.turn = done, sighted
	go func() {
		j.err = st.split(ctx, j, splitter, &batch.Input, from, state)
		close(j.parts)
		batch.Release()
		st.idle <- splitter
		<-state.turn
		state.sightings.pass()
		close(done)
	}()
	st.enqueue(ctx, j)
	return nil
}

// split gives a job its parts. It waits while the part before has not been taken, which bounds the memory of a batch's writes.
func (st *stream) split(ctx context.Context, j *job, splitter *route.Splitter, batch *route.Input, from origin, state redisState) error {
	err := splitter.Split(ctx, batch, state, func(piece route.Batch) error {
		p := part{request: &publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Writes{Writes: piece.Writes}, Data: piece.Data}}
		piece.Backlog, piece.Watermarks = true, from.Watermarks
		if piece.Last && from.ends {
			piece.Backlog, p.completes = from.Backlog, from.Sequence
		}
		select {
		case j.parts <- p:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		if ctx.Err() == nil {
			st.trouble.Warn(st.log, "cannot route, holding the flow", err)
		}
		return routingStatus(err)
	}
	if len(batch.Records) > 0 {
		st.trouble.End(st.log, "routing again")
	}
	return nil
}

func routingStatus(err error) error {
	if unknown, ok := errors.AsType[*route.UnknownTopicError](err); ok {
		return rpc.Errorf(codes.FailedPrecondition, "UNKNOWN_SOURCE", "%v", unknown)
	}
	return rpc.Status(err)
}

// forward sends the queue to the publisher, and half-closes after its end.
func (st *stream) forward(ctx context.Context) {
	var destinations wire.DestinationEncoder
	for {
		select {
		case <-ctx.Done():
			return
		case j, more := <-st.queue:
			if !more {
				_ = st.down.CloseSend() // It always returns nil.
				return
			}
			err := st.sendJob(j, &destinations)
			if errors.Is(err, io.EOF) {
				return // The publisher has ended the stream, and collect learns why.
			}
			if err != nil {
				st.end(err)
				return
			}
		}
	}
}

func (st *stream) sendJob(j *job, destinations *wire.DestinationEncoder) error {
	defer st.room.Release(j.weight)
	for p := range j.parts {
		if writes := p.request.GetWrites(); writes != nil {
			writes.Sequence = st.ledger.next(p.completes)
			st.taps.offer(writes, p.request.Data)
			destinations.Encode(writes)
		}
		if err := st.down.Send(p.request); err != nil {
			return err
		}
	}
	return j.err
}

// collect hands on the publisher's replies. Its io.EOF is the stream's clean end.
func (st *stream) collect(ctx context.Context) {
	for {
		response, err := st.down.Recv()
		if err != nil {
			st.end(err)
			return
		}
		if ack := response.Reply.GetAck(); ack != nil {
			if ack.Sequence = st.ledger.settle(ack.Sequence); ack.Sequence == 0 {
				continue
			}
		}
		if opened := response.Reply.GetOpened(); opened != nil {
			opened.FirstSeen = st.routes.plan().HasFirstSeen()
			if opened.LookupWriters, err = st.writersToAwait(ctx); err != nil {
				st.end(err)
				return
			}
		}
		select {
		case st.replies <- response.Reply:
		case <-ctx.Done():
			return
		}
	}
}

// reply sends replies up until the stream ends, and returns the cause.
func (st *stream) reply(ctx context.Context) error {
	stopping := st.stopping
	for {
		var reply *flowv1.Reply
		select {
		case reply = <-st.replies:
		case <-stopping:
			reply, stopping = &flowv1.Reply{Kind: &flowv1.Reply_Drain{Drain: &flowv1.Drain{}}}, nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if err := st.up.Send(&routerv1.SplitResponse{Reply: reply}); err != nil {
			return err
		}
	}
}

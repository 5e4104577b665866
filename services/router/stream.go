package router

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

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
	replies chan *flowv1.Reply
	ledger  ackLedger
	// unreadable is set, before queue is closed, if the source could not be read any further.
	unreadable atomic.Pointer[error]
}

// job is a request for the publisher, which is ready once done is closed.
type job struct {
	request publisherv1.PublishRequest
	err     error
	done    chan struct{}
	// sequence, backlog and watermarks are those of its writes.
	sequence   uint64
	backlog    bool
	watermarks *flowv1.Watermarks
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
		j := &job{done: ready}
		switch kind := request.Kind.(type) {
		case *routerv1.SplitRequest_Open:
			kind.Open.OutputTopics = st.routes.plan().OutputTopics()
			j.request.Kind = &publisherv1.PublishRequest_Open{Open: kind.Open}
			state.holders = newHolders(kind.Open.GetPartitions())
		case *routerv1.SplitRequest_Begin:
			j.request.Kind = &publisherv1.PublishRequest_Begin{Begin: kind.Begin}
		case *routerv1.SplitRequest_Fetched:
			if err := st.take(ctx, source, kind.Fetched, request.Data, &state); err != nil {
				// The stream drains first, so that a seek past the fault skips nothing before it.
				st.unreadable.Store(&err)
				close(st.queue)
				return
			}
			continue
		default:
			j.err = rpc.Invalidf("expected open, begin or fetched; is the ingest of the same version as the router?")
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
	batches, err := source.Unpack(fetched, data, st.routes.plan().BatchBytes())
	for i, batch := range batches {
		more, completes := i < len(batches)-1, uint64(0)
		if !more && err == nil {
			completes = fetched.Sequence
		}
		j, sighted := &job{done: make(chan struct{}), sequence: st.ledger.next(completes), backlog: more || fetched.Backlog, watermarks: fetched.Watermarks}, make(chan struct{})
		state.sightings.pass = sync.OnceFunc(func() { close(sighted) })
		st.start(ctx, j, batch, *state)
		state.turn, state.sightings.turn = j.done, sighted
		st.enqueue(ctx, j)
	}
	if err != nil {
		return rpc.Errorf(codes.DataLoss, "UNREADABLE_SOURCE", "%v", err)
	}
	return nil
}

// start routes a batch in the background, as soon as a splitter is free. The
// batch is done only after the one before it, whose done channel is state.turn.
func (st *stream) start(ctx context.Context, j *job, batch *unpack.Batch, state redisState) {
	splitter := <-st.idle
	// The plan is chosen here, in the order of the batches, so that new routes take over between two of them.
	if plan := st.routes.plan(); splitter == nil || splitter.Plan() != plan {
		splitter = plan.NewSplitter(&st.stats)
	}
	go func() {
		j.err = st.split(ctx, j, splitter, &batch.Batch, state)
		st.idle <- splitter
		<-state.turn
		batch.Release()
		state.sightings.pass()
		close(j.done)
	}()
}

func (st *stream) split(ctx context.Context, j *job, splitter *route.Splitter, batch *route.Batch, state redisState) error {
	writes, data, err := splitter.Split(ctx, batch, state)
	if err != nil {
		if ctx.Err() == nil {
			st.trouble.Warn(st.log, "cannot route, holding the flow", err)
		}
		return routingStatus(err)
	}
	if len(batch.Entries) > 0 {
		st.trouble.End(st.log, "routing again")
	}
	writes.Sequence, writes.Backlog, writes.Watermarks = j.sequence, j.backlog, j.watermarks
	j.request.Kind, j.request.Data = &publisherv1.PublishRequest_Writes{Writes: writes}, data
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
	var destinations wire.Abbreviator
	for {
		select {
		case <-ctx.Done():
			return
		case j, more := <-st.queue:
			if !more {
				_ = st.down.CloseSend() // It always returns nil.
				return
			}
			if <-j.done; j.err == nil {
				if writes := j.request.GetWrites(); writes != nil {
					st.taps.offer(writes, j.request.Data)
					destinations.Abbreviate(writes)
				}
				j.err = st.down.Send(&j.request)
			}
			if errors.Is(j.err, io.EOF) {
				return // The publisher has ended the stream, and collect learns why.
			}
			if j.err != nil {
				st.end(j.err)
				return
			}
		}
	}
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

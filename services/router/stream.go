package router

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/router/route"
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
}

// job is a request for the publisher, which is ready once done is closed.
type job struct {
	request publisherv1.PublishRequest
	err     error
	done    chan struct{}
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
	return nil
}

// receive queues what the ingest sends, until it has sent all.
func (st *stream) receive(ctx context.Context) {
	ready := make(chan struct{})
	close(ready)
	// state is for the next batch.
	state := newRedisState(st.redis, st.cfg)
	state.turn, state.sightings.turn = ready, ready
	for {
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
			j.request.Kind = &publisherv1.PublishRequest_Open{Open: kind.Open}
			state.holders = newHolders(kind.Open.GetPartitions())
		case *routerv1.SplitRequest_Begin:
			j.request.Kind = &publisherv1.PublishRequest_Begin{Begin: kind.Begin}
		case *routerv1.SplitRequest_Records:
			j.done = make(chan struct{})
			sighted := make(chan struct{})
			state.sightings.pass = sync.OnceFunc(func() { close(sighted) })
			st.start(ctx, j, request, state)
			state.turn, state.sightings.turn = j.done, sighted
		default:
			j.err = rpc.Invalidf("expected open, begin or records")
		}
		select {
		case st.queue <- j:
		case <-ctx.Done():
			return
		}
	}
}

// start routes a batch in the background, as soon as a splitter is free. The
// batch is done only after the one before it, whose done channel is state.turn.
func (st *stream) start(ctx context.Context, j *job, request *routerv1.SplitRequest, state redisState) {
	splitter := <-st.idle
	// The plan is chosen here, in the order of the batches, so that new routes take over between two of them.
	if plan := st.routes.plan(); splitter == nil || splitter.Plan() != plan {
		splitter = plan.NewSplitter(&st.stats)
	}
	go func() {
		j.err = st.split(ctx, j, splitter, request, state)
		wire.Release(request.Data)
		st.idle <- splitter
		<-state.turn
		state.sightings.pass()
		close(j.done)
	}()
}

func (st *stream) split(ctx context.Context, j *job, splitter *route.Splitter, request *routerv1.SplitRequest, state redisState) error {
	records := request.GetRecords()
	if err := wire.CheckRecords(records, request.Data); err != nil {
		return rpc.Invalidf("batch %d: %v", records.Sequence, err)
	}
	writes, data, err := splitter.Split(ctx, records, request.Data, state)
	if err != nil {
		if ctx.Err() == nil {
			st.trouble.Warn(st.log, "cannot route, holding the flow", err)
		}
		return routingStatus(err)
	}
	if len(records.Offsets) > 0 {
		st.trouble.End(st.log, "routing again")
	}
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

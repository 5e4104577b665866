package router

import (
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/shunt-cdc/shunt/services/router/redisstate"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/route"
	"github.com/shunt-cdc/shunt/services/router/unpack"
)

// task is one input, and all that a worker needs to route the input.
type task struct {
	input *unpack.Input
	// fetch is where the input came from. endsFetch says that the input is the last of a fetch that was unpacked in full.
	fetch     *flowv1.Fetched
	endsFetch bool

	plan  *route.Plan
	state *redisstate.InputState
	// job gets the resulting batches.
	job *job
}

// takeTurns returns a function that gives the next task, or false after the last task. Several goroutines may
// call the function. The code of tasks runs on the thread of the caller, and for one caller at a time.
func takeTurns(tasks iter.Seq[task]) func() (task, bool) {
	var turn sync.Mutex
	next, _ := iter.Pull(tasks) // The sequence is always read to its end, so it needs no stop.
	return func() (task, bool) {
		turn.Lock()
		defer turn.Unlock()
		return next()
	}
}

// work is one worker. It routes inputs until there are no more.
func (st *stream) work(ctx context.Context, nextTask func() (task, bool)) {
	var splitter *route.Splitter
	for t, more := nextTask(); more; t, more = nextTask() {
		if splitter == nil || splitter.Plan() != t.plan {
			splitter = t.plan.NewSplitter(&st.stats)
		}
		t.job.err = st.routeInput(ctx, splitter, t)
		close(t.job.requests)
		t.input.Release()
		go t.state.Finish() // Finish waits for the earlier inputs, and the worker need not.
	}
}

// routeInput routes an input, and adds each resulting batch to the job. It waits
// while the job's previous batch has not been taken, which bounds the memory of an input's writes.
func (st *stream) routeInput(ctx context.Context, splitter *route.Splitter, t task) error {
	err := splitter.Split(ctx, &t.input.Input, t.state, func(batch route.Batch) error {
		r := jobRequest{request: &publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Writes{Writes: batch.Writes}, Data: batch.Data}}
		// Backlog tells the publisher that more batches follow. That is certain for all but the fetch's last batch.
		batch.Backlog, batch.Watermarks = true, t.fetch.Watermarks
		if batch.Last && t.endsFetch {
			batch.Backlog, r.completesFetch = t.fetch.Backlog, t.fetch.Sequence
		}
		select {
		case t.job.requests <- r:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		if ctx.Err() == nil {
			st.routingFailures.Warn(st.log, "cannot route, holding the flow", err)
		}
		return routingStatus(err)
	}
	if len(t.input.Records) > 0 {
		st.routingFailures.End(st.log, "routing again")
	}
	return nil
}

// routingStatus converts an error of routing to a gRPC status.
func routingStatus(err error) error {
	if unknown, ok := errors.AsType[*route.UnknownTopicError](err); ok {
		return rpc.Errorf(codes.FailedPrecondition, "UNKNOWN_SOURCE", "%v", unknown)
	}
	return rpc.Status(err)
}

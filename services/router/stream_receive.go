package router

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/router/unpack"
)

// receiveFromIngest turns the ingest's requests into jobs, until the ingest closes its side of the stream.
// It hands each task to a worker by calling yield, which returns when a worker wants the next task.
func (st *stream) receiveFromIngest(ctx context.Context, yield func(task) bool) {
	for ctx.Err() == nil {
		request, err := st.ingest.Recv()
		if errors.Is(err, io.EOF) {
			close(st.jobs)
			return
		}
		if err != nil {
			st.cancel(err)
			return
		}
		switch kind := request.Kind.(type) {
		case *routerv1.SplitRequest_Open:
			kind.Open.OutputTopics = st.routes.plan().OutputTopics()
			st.inputStates.SetPartitions(kind.Open.GetPartitions())
			st.enqueue(ctx, forwardingJob(&publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Open{Open: kind.Open}}))
		case *routerv1.SplitRequest_Begin:
			st.enqueue(ctx, forwardingJob(&publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Begin{Begin: kind.Begin}}))
		case *routerv1.SplitRequest_Fetched:
			if err := st.unpackFetch(ctx, kind.Fetched, request.Data, yield); err != nil {
				// The stream drains before it reports the error. The records before the
				// unreadable data are then delivered, so a seek past that data skips none of them.
				st.fetchErr.Store(&err)
				close(st.jobs)
				return
			}
		default:
			st.enqueue(ctx, failedJob(rpc.Invalidf("expected open, begin or fetched; is the ingest of the same version as the router?")))
		}
	}
}

// unpackFetch decompresses a fetch into inputs, and yields a task for each input.
// If some data is unreadable, the records before that data are still routed, but the fetch is never acked.
func (st *stream) unpackFetch(ctx context.Context, fetch *flowv1.Fetched, data []byte, yield func(task) bool) error {
	if err := wire.CheckFetched(fetch, data); err != nil {
		return rpc.Invalidf("request %d: %v", fetch.Sequence, err)
	}
	last, unpackErr := st.unpacker.Unpack(fetch, data, st.routes.plan().InputBytes(), func(input *unpack.Input) error {
		return st.addTask(ctx, task{input: input, fetch: fetch}, yield)
	})
	if err := st.addTask(ctx, task{input: last, fetch: fetch, endsFetch: unpackErr == nil}, yield); err != nil {
		return err
	}
	if unpackErr != nil {
		return rpc.Errorf(codes.DataLoss, "UNREADABLE_SOURCE", "%v", unpackErr)
	}
	return nil
}

// addTask completes a task, queues the task's job, and yields the task. It first waits until the input fits into maxInFlightBytes.
func (st *stream) addTask(ctx context.Context, t task, yield func(task) bool) error {
	t.job = &job{requests: make(chan jobRequest, 1), bytes: int64(min(t.input.Bytes, maxInFlightBytes))}
	if err := st.inFlightBytes.Acquire(ctx, t.job.bytes); err != nil {
		return err
	}
	// The plan is chosen in the order of the inputs. After a reload, no input gets older routes than the input before it.
	t.plan, t.state = st.routes.plan(), st.inputStates.NextInput()
	st.enqueue(ctx, t.job)
	yield(t) // The workers never stop asking, so the result is always true.
	return nil
}

// enqueue waits while the queue is full. That wait is how a slow publisher slows the ingest down.
func (st *stream) enqueue(ctx context.Context, j *job) {
	select {
	case st.jobs <- j:
	case <-ctx.Done():
	}
}

// forwardingJob returns a finished job for a request that needs no routing.
func forwardingJob(request *publisherv1.PublishRequest) *job {
	j := &job{requests: make(chan jobRequest, 1)}
	j.requests <- jobRequest{request: request}
	close(j.requests)
	return j
}

// failedJob returns a job that ends the stream with an error, after the jobs before it have been sent.
func failedJob(err error) *job {
	j := &job{requests: make(chan jobRequest), err: err}
	close(j.requests)
	return j
}

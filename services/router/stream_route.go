package router

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/route"
	"github.com/shunt-cdc/shunt/services/router/unpack"
)

// inputOrigin says which fetch an input came from.
type inputOrigin struct {
	fetch *flowv1.Fetched
	// endsFetch says that the input is the last of a fetch that was unpacked in full.
	endsFetch bool
}

// startWorker starts a goroutine that routes an input, and queues the input's job.
// It first waits until the input fits into maxInFlightBytes, and a splitter is idle.
func (st *stream) startWorker(ctx context.Context, input *unpack.Input, origin inputOrigin) error {
	j := &job{requests: make(chan jobRequest, 1), bytes: int64(min(input.Bytes, maxInFlightBytes))}
	if err := st.inFlightBytes.Acquire(ctx, j.bytes); err != nil {
		return err
	}
	splitter := <-st.idleSplitters
	// The plan is chosen here and not in the worker, so it is chosen in the order of
	// the inputs. After a reload, no input gets older routes than the input before it.
	if plan := st.routes.plan(); splitter == nil || splitter.Plan() != plan {
		splitter = plan.NewSplitter(&st.stats)
	}
	state := st.inputStates.NextInput()
	go func() {
		j.err = st.routeInput(ctx, j, splitter, &input.Input, origin, state)
		close(j.requests)
		input.Release()
		st.idleSplitters <- splitter
		state.Finish()
	}()
	st.enqueue(ctx, j)
	return nil
}

// routeInput routes an input, and adds each resulting batch to the job. It waits
// while the job's previous batch has not been taken, which bounds the memory of an input's writes.
func (st *stream) routeInput(ctx context.Context, j *job, splitter *route.Splitter, input *route.Input, origin inputOrigin, state route.State) error {
	err := splitter.Split(ctx, input, state, func(batch route.Batch) error {
		r := jobRequest{request: &publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Writes{Writes: batch.Writes}, Data: batch.Data}}
		// Backlog tells the publisher that more batches follow. That is certain for all but the fetch's last batch.
		batch.Backlog, batch.Watermarks = true, origin.fetch.Watermarks
		if batch.Last && origin.endsFetch {
			batch.Backlog, r.completesFetch = origin.fetch.Backlog, origin.fetch.Sequence
		}
		select {
		case j.requests <- r:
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
	if len(input.Records) > 0 {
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

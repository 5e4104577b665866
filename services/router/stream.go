package router

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/redisstate"
	"github.com/shunt-cdc/shunt/services/router/unpack"
)

// maxWorkers limits how many inputs a stream routes at once, and so bounds its
// memory on a large machine. One ingest cannot keep more workers busy.
const maxWorkers = 8

// maxInFlightBytes limits the size of the records that a stream has unpacked, but
// whose writes it has not sent yet. A record that is larger than this is in flight alone.
const maxInFlightBytes = 32 << 20

// stream connects one ingest's stream to one publisher's stream. Each record passes these steps:
//
//  1. receiveFromIngest receives a fetch, unpackFetch decompresses the fetch into
//     inputs, and addTask queues a job for each input (stream_receive.go).
//  2. In a worker, routeInput turns the input into batches of writes (stream_route.go).
//  3. sendToPublisher sends the jobs' batches in the order of the queue, whichever
//     worker finishes first (stream_publish.go).
//  4. receiveFromPublisher turns the publisher's acks of batches into acks of
//     fetches, and replyToIngest sends those acks (stream_acks.go).
//
// The workers take turns to run step 1, each until it has one input. So the worker that routes a record
// has just decompressed that record, and the bytes are still in the cache of the worker's CPU.
//
// sendToPublisher, receiveFromPublisher and replyToIngest each run in one
// goroutine, which alone uses that direction of that gRPC stream.
// Nothing is retried here: any error ends the stream, and the ingest opens a new one.
type stream struct {
	*server
	ingest    routerv1.Router_SplitServer
	publisher publisherv1.Publisher_PublishClient
	// cancel ends the stream with a cause. Any goroutine may call it.
	cancel context.CancelCauseFunc

	// These two belong to receiveFromIngest.
	unpacker    *unpack.Unpacker
	inputStates *redisstate.StreamState

	// inFlightBytes enforces maxInFlightBytes.
	inFlightBytes *semaphore.Weighted
	// jobs holds the jobs in the order of the ingest's requests. It is closed after the last job.
	jobs chan *job
	acks ackTracker
	// replies carries the publisher's replies to replyToIngest.
	replies chan *flowv1.Reply
	// fetchErr is set, before jobs is closed, if a fetch could not be unpacked. The stream ends with that error once it has drained.
	fetchErr atomic.Pointer[error]
}

// job holds the requests for the publisher that one input, or one Open or Begin, turns into.
// A job is queued before its worker has finished, and so keeps its requests in order with those of other jobs.
type job struct {
	// requests is closed after the last request, or after err is set.
	requests chan jobRequest
	err      error
	// bytes is how much of the stream's inFlightBytes the job holds.
	bytes int64
}

// jobRequest is one request for the publisher.
type jobRequest struct {
	request *publisherv1.PublishRequest
	// completesFetch is the sequence number of the fetch, if this request has the fetch's last batch. Otherwise it is 0.
	completesFetch uint64
}

// Split serves one ingest's stream, until the ingest has closed it and all acks are sent, or until an error.
func (s *server) Split(ingest routerv1.Router_SplitServer) error {
	ctx, cancel := context.WithCancelCause(ingest.Context())
	defer cancel(nil)
	publisher, err := s.publisherClient.Publish(ctx)
	if err != nil {
		return s.errNoPublisher(err)
	}
	workers := min(runtime.GOMAXPROCS(0), maxWorkers)
	st := &stream{
		server: s, ingest: ingest, publisher: publisher, cancel: cancel,
		unpacker: unpack.New(), inputStates: s.state.NewStreamState(),
		inFlightBytes: semaphore.NewWeighted(maxInFlightBytes),
		jobs:          make(chan *job, workers), replies: make(chan *flowv1.Reply),
	}
	nextTask := takeTurns(func(yield func(task) bool) { st.receiveFromIngest(ctx, yield) })
	for range workers {
		go st.work(ctx, nextTask)
	}
	go st.sendToPublisher(ctx)
	go st.receiveFromPublisher(ctx)
	if err := st.replyToIngest(ctx); !errors.Is(err, io.EOF) {
		return rpc.Status(err)
	}
	if err := st.fetchErr.Load(); err != nil {
		return *err
	}
	return nil
}

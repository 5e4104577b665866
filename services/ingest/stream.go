package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/ingest/fetch"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// callTimeout bounds a short series of calls to the keeper or to Kafka.
const callTimeout = 10 * time.Second

// reopenReason is an error that ends a stream because something changed, and not because something failed.
type reopenReason string

func (r reopenReason) Error() string { return string(r) }

const (
	errDraining     = reopenReason("the router or the publisher is shutting down")
	errOffsetsMoved = reopenReason("the offsets in Redis were moved or lost")
	errPauseChanged = reopenReason("the pipeline was paused or resumed")
	errRebuilt      = reopenReason("Redis has been rebuilt in every partition")
)

func errTopicChanged(topic string) error {
	return reopenReason("source topic " + topic + " was deleted, or has got an id")
}

// callError describes a failed call to the named service. It returns errOffsetsMoved for the errors by which
// the keeper says that its positions have changed since they were read.
func callError(service string, err error) error {
	if reason := rpc.Reason(err); reason == "STALE_TIMELINE" || reason == "NOT_OPEN" || reason == "OLD_ETAG" {
		return errOffsetsMoved
	}
	return fmt.Errorf("%s: %s", service, rpc.Message(err))
}

// stream is one gRPC stream to a router. Once it is open, three goroutines share it: fetchAndSend,
// receiveAcks and commitLoop.
type stream struct {
	*service
	routerStream routerv1.Router_SplitClient
	progress     *progress
	watermarks   *watermarks
	rebuilds     rebuilds
	// stopReading ends fetchAndSend and commitLoop. Only the first cause is kept. The stream then drains: it
	// sends nothing more, and waits for the remaining acks.
	stopReading context.CancelCauseFunc
	// windowShrank gets a signal after each ack, to wake a sender that waits for room in the window.
	windowShrank chan struct{}
	// healthy is set once the stream has shown that it works. See setHealthy.
	healthy atomic.Bool
	// stampCount is how many stamps Redis held at the last ack. Package sinks/ordering says what a stamp is.
	stampCount atomic.Int64
}

// runStreams runs one stream after another for an assignment, until ctx ends.
func (s *service) runStreams(ctx context.Context, a assignment) {
	s.progress.Store(newProgress(a.partitions))
	defer s.progress.Store(nil)
	for wait := minBackoff; ; wait = min(2*wait, maxBackoff) {
		healthy, err := s.runStream(ctx, a)
		if healthy {
			wait = minBackoff
		}
		switch {
		case ctx.Err() != nil:
			if err != nil && !errors.Is(err, context.Canceled) {
				s.log.Warn("stream did not drain; its last batches will be read again", "err", rpc.Message(err))
			}
			return
		case s.halt.Load() != nil:
			s.leaveGroup()
		case errors.As(err, new(reopenReason)), errors.As(err, new(fetch.LogChangedError)):
			s.log.Info("reopening the stream", "why", err)
		default:
			s.streamErrors.Warn(s.log, "flow held, retrying", err)
		}
		sleep(ctx, wait)
	}
}

// runStream opens a stream, and runs it until it fails, something changes, or ctx ends. err is never nil, and
// says why the stream ended. healthy says whether the stream had worked before that.
func (s *service) runStream(ctx context.Context, a assignment) (healthy bool, err error) {
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// The gRPC call stays open for up to rpc.DrainTimeout after the reading has stopped, so that the
	// remaining acks can arrive.
	call, cancelCall := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelCall()
	context.AfterFunc(reading, func() {
		sleep(call, rpc.DrainTimeout)
		cancelCall()
	})

	st := &stream{service: s, stopReading: stop, windowShrank: make(chan struct{}, 1)}
	if err := st.open(reading, call, cancelCall, a); err != nil {
		return false, cmp.Or(context.Cause(reading), err)
	}
	var tasks sync.WaitGroup
	tasks.Go(func() {
		stop(st.fetchAndSend(reading))
		_ = st.routerStream.CloseSend() // CloseSend cannot fail.
	})
	tasks.Go(func() { stop(st.commitLoop(reading)) })
	receiveErr := st.receiveAcks()
	if call.Err() != nil {
		receiveErr = fmt.Errorf("no ack within %s of closing, after: %s", rpc.DrainTimeout, rpc.Message(context.Cause(reading)))
	}
	stop(cmp.Or(receiveErr, errors.New("the router ended the stream")))
	tasks.Wait()
	// Acked records have been delivered, so their offsets are committed however the stream ended.
	commitErr := st.commit(context.WithoutCancel(ctx))
	return st.healthy.Load(), cmp.Or(receiveErr, commitErr, context.Cause(reading))
}

package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/ingest/resume"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const (
	// The keeper trails the sinks' marks by up to commitInterval, which costs no exactness.
	commitInterval = 250 * time.Millisecond
	// checkInterval is how soon a stream notices a seek, lost offsets or a recreated topic.
	checkInterval = time.Second
	callTimeout   = 10 * time.Second
	// healthyAfter is how long a stream must last, with no batch to prove it, to count as working.
	healthyAfter = 3 * time.Second
)

const (
	errDraining     = reopenReason("the router or the publisher is shutting down")
	errOffsetsMoved = reopenReason("the offsets in Redis were moved or lost")
	errPauseChanged = reopenReason("the pipeline was paused or resumed")
	errRebuilt      = reopenReason("Redis has been rebuilt in every partition")
)

// callError says which service a call failed at.
func callError(service string, err error) error {
	if reason := rpc.Reason(err); reason == "STALE_TIMELINE" || reason == "NOT_OPEN" || reason == "OLD_ETAG" {
		return errOffsetsMoved
	}
	return fmt.Errorf("%s: %s", service, rpc.Message(err))
}

// stream is a stream that has begun. One goroutine sends batches, one takes
// replies and one talks to the keeper.
type stream struct {
	*service
	routerStream routerv1.Router_SplitClient
	progress     *progress
	watermarks   *watermarks
	rebuilds     rebuilds
	// stopReading ends the reading, for the first cause given. The stream then drains.
	stopReading context.CancelCauseFunc
	// windowShrank gets a signal when the window shrinks.
	windowShrank chan struct{}
	healthy      atomic.Bool
	// stampCount is how many stamps Redis held at the last ack. Package sinks/ordering says what a stamp is.
	stampCount atomic.Int64
}

// runStream opens a stream and runs it until it fails or ctx ends. It always
// returns why it ended, and whether it had worked before that.
func (s *service) runStream(ctx context.Context, a assignment) (healthy bool, err error) {
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// The call outlasts the reading, by as long as a drain may take.
	call, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	context.AfterFunc(reading, func() {
		sleep(call, rpc.DrainTimeout)
		hangUp()
	})

	f := &stream{service: s, stopReading: stop, windowShrank: make(chan struct{}, 1)}
	if err := f.open(reading, call, hangUp, a); err != nil {
		return false, cmp.Or(context.Cause(reading), err)
	}
	var tasks sync.WaitGroup
	tasks.Go(func() {
		stop(f.fetchAndSend(reading))
		_ = f.routerStream.CloseSend() // It cannot fail.
	})
	tasks.Go(func() { stop(f.commitLoop(reading)) })
	broken := f.receiveAcks()
	if call.Err() != nil {
		broken = fmt.Errorf("no ack within %s of closing, after: %s", rpc.DrainTimeout, rpc.Message(context.Cause(reading)))
	}
	stop(cmp.Or(broken, errors.New("the router ended the stream")))
	tasks.Wait()
	// What was acked is delivered, however the stream ended.
	last := f.commit(context.WithoutCancel(ctx))
	return f.healthy.Load(), cmp.Or(broken, last, context.Cause(reading))
}

func (f *stream) open(reading, call context.Context, hangUp context.CancelFunc, a assignment) error {
	// The publisher may wait out another's transaction, and so may we.
	ctx, cancel := context.WithTimeout(reading, callTimeout+4*f.cfg.Kafka.SessionTimeout.AsDuration())
	defer cancel()
	defer context.AfterFunc(ctx, hangUp)() // Until it has begun, a stream has nothing to drain.
	quick, cancelQuick := context.WithTimeout(ctx, callTimeout)
	defer cancelQuick()
	o, err := f.newOpener(quick, a)
	if err != nil {
		return err
	}
	if f.routerStream, err = f.router.Split(call); err != nil {
		return callError(config.Router, err)
	}
	if f.progress, err = o.handshake(ctx, f.routerStream); err != nil {
		return err
	}
	f.watermarks, f.rebuilds = newWatermarks(f.progress.partitions()), o.rebuilds
	f.updateOthersWatermark(ctx, o.listedAt, o.topics, o.stored)
	previous := f.service.progress.Swap(f.progress)
	for p, t := range f.progress.owned {
		if before := previous.owned[p]; t.halt != nil && (before == nil || !proto.Equal(before.halt, t.halt)) {
			f.log.Error("partition halted", "partition", p, "reason", t.halt.Reason, "why", t.halt.Detail, "mend", t.halt.Mend)
		}
	}
	if f.streamErrors.Latest() == "" {
		f.log.Info("stream open", "partitions", len(f.progress.owned), "paused", f.progress.pausedSince != nil)
	}
	return nil
}

// receiveAcks returns nil if the stream drained.
func (f *stream) receiveAcks() error {
	for {
		resp, err := f.routerStream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return callError(config.Router, err)
		}
		switch reply := resp.GetReply().GetKind().(type) {
		case *flowv1.Reply_Drain:
			f.stopReading(errDraining)
		case *flowv1.Reply_Ack:
			f.progress.ack(reply.Ack.Sequence, time.Now())
			f.stampCount.Store(reply.Ack.Stamps)
			f.setHealthy()
			select {
			case f.windowShrank <- struct{}{}:
			default:
			}
		}
	}
}

func (f *stream) setHealthy() {
	if !f.healthy.Swap(true) {
		f.streamErrors.End(f.log, "flowing again")
	}
}

// commitLoop commits acked positions, and looks for changes that an idle stream would miss.
func (f *stream) commitLoop(ctx context.Context) error {
	began, commits, checks := time.Now(), time.NewTicker(commitInterval), time.NewTicker(checkInterval)
	defer commits.Stop()
	defer checks.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-commits.C:
			err = f.commit(context.WithoutCancel(ctx))
		case <-checks.C:
			if err = f.checkForChanges(ctx); err == nil && time.Since(began) >= healthyAfter && f.progress.allAcked() {
				f.setHealthy()
			}
		}
		if err != nil {
			return err
		}
	}
}

func (f *stream) commit(ctx context.Context) error {
	// The watermark is read first, so that the positions cover all that it stands for.
	acked := f.progress.ackedWatermark()
	if moved := f.progress.takeUncommitted(); len(moved) > 0 {
		ctx, cancel := context.WithTimeout(ctx, rpc.DrainTimeout)
		defer cancel()
		if _, err := f.keeper.Commit(ctx, &keeperv1.CommitRequest{Group: f.cfg.Kafka.Group, Partitions: moved}); err != nil {
			return callError(config.OffsetKeeper, err)
		}
	}
	f.watermarks.setCommitted(acked)
	return nil
}

func (f *stream) checkForChanges(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listed := time.Now()
	topics, err := kafkaconn.SourceTopics(ctx, f.kafka, f.cfg)
	if err != nil {
		return err
	}
	stored, pausedSince, err := f.storedOffsets(ctx, topics.Names())
	if err != nil {
		return err
	}
	if !proto.Equal(pausedSince, f.progress.pausedSince) {
		return errPauseChanged
	}
	for p, t := range f.progress.owned {
		if topics[p.Topic].ID != t.topicID {
			return errTopicChanged(p.Topic)
		}
		if resume.Outdated(t.opened, stored[p], t.halt != nil) {
			return errOffsetsMoved
		}
	}
	if f.rebuilds.targetsReached(topics, stored) {
		return errRebuilt
	}
	f.updateOthersWatermark(ctx, listed, topics, stored)
	if err := f.align(ctx, topics, stored); err != nil {
		return err
	}
	return f.checkLookupWriters(ctx, f.rebuilds.lookupWriters)
}

func errTopicChanged(topic string) error {
	return reopenReason("source topic " + topic + " was deleted, or has got an id")
}

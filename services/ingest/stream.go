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
	// settleTime is how long a stream must last, with no batch to prove it, to count as working.
	settleTime = 3 * time.Second
)

const (
	errDraining = change("the router or the publisher is shutting down")
	errMoved    = change("the offsets in Redis were moved or lost")
	errPause    = change("the pipeline was paused or resumed")
	errRebuilt  = change("Redis has been rebuilt in every partition")
)

// from says which service a call failed at.
func from(service string, err error) error {
	if reason := rpc.Reason(err); reason == "STALE_TIMELINE" || reason == "NOT_OPEN" || reason == "OLD_ETAG" {
		return errMoved
	}
	return fmt.Errorf("%s: %s", service, rpc.Message(err))
}

// flow is a stream that has begun. One goroutine sends batches, one takes
// replies and one talks to the keeper.
type flow struct {
	*service
	peer       routerv1.Router_SplitClient
	progress   *progress
	watermarks *watermarks
	rebuilds   rebuilds
	// stop ends the reading, for the first cause given. The stream then drains.
	stop context.CancelCauseFunc
	// room gets a signal when the window shrinks.
	room    chan struct{}
	healthy atomic.Bool
	// orderStamps is how many stamps Redis held at the last ack. Package sinks/ordering says what a stamp is.
	orderStamps atomic.Int64
}

// stream opens a stream and runs it until it fails or ctx ends. It always
// returns why it ended, and whether it had worked before that.
func (s *service) stream(ctx context.Context, a assignment) (healthy bool, err error) {
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// The call outlasts the reading, by as long as a drain may take.
	call, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	context.AfterFunc(reading, func() {
		sleep(call, rpc.DrainTimeout)
		hangUp()
	})

	f := &flow{service: s, stop: stop, room: make(chan struct{}, 1)}
	if err := f.open(reading, call, hangUp, a); err != nil {
		return false, cmp.Or(context.Cause(reading), err)
	}
	var tasks sync.WaitGroup
	tasks.Go(func() {
		stop(f.read(reading))
		_ = f.peer.CloseSend() // It cannot fail.
	})
	tasks.Go(func() { stop(f.tend(reading)) })
	broken := f.takeReplies()
	if call.Err() != nil {
		broken = fmt.Errorf("no ack within %s of closing, after: %s", rpc.DrainTimeout, rpc.Message(context.Cause(reading)))
	}
	stop(cmp.Or(broken, errors.New("the router ended the stream")))
	tasks.Wait()
	// What was acked is delivered, however the stream ended.
	last := f.commit(context.WithoutCancel(ctx))
	return f.healthy.Load(), cmp.Or(broken, last, context.Cause(reading))
}

func (f *flow) open(reading, call context.Context, hangUp context.CancelFunc, a assignment) error {
	// The publisher may wait out another's transaction, and so may we.
	ctx, cancel := context.WithTimeout(reading, callTimeout+4*f.cfg.Kafka.SessionTimeout.AsDuration())
	defer cancel()
	defer context.AfterFunc(ctx, hangUp)() // Until it has begun, a stream has nothing to drain.
	quick, cancelQuick := context.WithTimeout(ctx, callTimeout)
	defer cancelQuick()
	o, err := f.survey(quick, a)
	if err != nil {
		return err
	}
	if f.peer, err = f.router.Split(call); err != nil {
		return from(config.Router, err)
	}
	if f.progress, err = o.handshake(ctx, f.peer); err != nil {
		return err
	}
	f.watermarks, f.rebuilds = newWatermarks(f.progress.partitions()), o.rebuilds
	f.followOthers(ctx, o.listed, o.topics, o.stored)
	previous := f.service.progress.Swap(f.progress)
	for p, t := range f.progress.tracks {
		if before := previous.tracks[p]; t.halt != nil && (before == nil || !proto.Equal(before.halt, t.halt)) {
			f.log.Error("partition halted", "partition", p, "reason", t.halt.Reason, "why", t.halt.Detail, "mend", t.halt.Mend)
		}
	}
	if f.trouble.Latest() == "" {
		f.log.Info("stream open", "partitions", len(f.progress.tracks), "paused", f.progress.pausedSince != nil)
	}
	return nil
}

// takeReplies returns nil if the stream drained.
func (f *flow) takeReplies() error {
	for {
		resp, err := f.peer.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return from(config.Router, err)
		}
		switch reply := resp.GetReply().GetKind().(type) {
		case *flowv1.Reply_Drain:
			f.stop(errDraining)
		case *flowv1.Reply_Ack:
			f.progress.ack(reply.Ack.Sequence, time.Now())
			f.orderStamps.Store(reply.Ack.Stamps)
			f.noteHealthy()
			select {
			case f.room <- struct{}{}:
			default:
			}
		}
	}
}

func (f *flow) noteHealthy() {
	if !f.healthy.Swap(true) {
		f.trouble.End(f.log, "flowing again")
	}
}

// tend commits acked positions, and looks for changes that an idle stream would miss.
func (f *flow) tend(ctx context.Context) error {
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
			if err = f.check(ctx); err == nil && time.Since(began) >= settleTime && f.progress.caughtUp() {
				f.noteHealthy()
			}
		}
		if err != nil {
			return err
		}
	}
}

func (f *flow) commit(ctx context.Context) error {
	// The watermark is read first, so that the positions cover all that it stands for.
	acked := f.progress.ackedWatermark()
	if moved := f.progress.uncommitted(); len(moved) > 0 {
		ctx, cancel := context.WithTimeout(ctx, rpc.DrainTimeout)
		defer cancel()
		if _, err := f.keeper.Commit(ctx, &keeperv1.CommitRequest{Group: f.cfg.Kafka.Group, Partitions: moved}); err != nil {
			return from(config.OffsetKeeper, err)
		}
	}
	f.watermarks.noteCommitted(acked)
	return nil
}

func (f *flow) check(ctx context.Context) error {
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
		return errPause
	}
	for p, t := range f.progress.tracks {
		if topics[p.Topic].ID != t.topicID {
			return errTopicChanged(p.Topic)
		}
		if resume.Outdated(t.opened, stored[p], t.halt != nil) {
			return errMoved
		}
	}
	if f.rebuilds.ended(topics, stored) {
		return errRebuilt
	}
	f.followOthers(ctx, listed, topics, stored)
	if err := f.align(ctx, topics, stored); err != nil {
		return err
	}
	return f.checkWriters(ctx, f.rebuilds.writers)
}

func errTopicChanged(topic string) error {
	return change("source topic " + topic + " was deleted, or has got an id")
}

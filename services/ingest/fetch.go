package ingest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// fetcher reads a stream's partitions, with a goroutine for each broker that
// leads some. It sends its own requests, as franz-go's consumer would decompress the answers.
type fetcher struct {
	client  *kgo.Client
	log     *slog.Logger
	cursors map[mark.Partition]*cursor
	pace    *pacer
	// out takes each answer's parcels. The lane fetches again while they are sent.
	out chan<- fetchResult
	// doubts takes a passing fault, after which a leader may have moved.
	doubts chan error
}

// fetchResult is what one answer of a broker gave.
type fetchResult struct {
	parcels []*parcel
	// readUntil says how far in time the broker's partitions have been read, once the parcels are sent.
	readUntil map[mark.Partition]int64
}

type leader struct{ broker, epoch int32 }

// leaderCheck is how often leaders are looked up with no fault. One that was cut off from its cluster answers on, with nothing.
const leaderCheck = 5 * time.Second

// run fetches until ctx ends or a fault won't pass by itself.
func (f *fetcher) run(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	var leaders map[mark.Partition]leader
	var trouble logs.RepeatedError
	stopLanes := func() {}
	for ctx.Err() == nil {
		if now, err := f.findLeaders(ctx); err != nil {
			fail(err)
		} else if !maps.Equal(now, leaders) {
			stopLanes()
			leaders, stopLanes = now, f.startLanes(ctx, fail, now)
		}
		sleep(ctx, restTime)
		select {
		case doubt := <-f.doubts:
			trouble.Warn(f.log, "cannot fetch, trying again", doubt)
		case <-time.After(leaderCheck):
			trouble.End(f.log, "fetching again")
		case <-ctx.Done():
		}
	}
	fail(nil)
	stopLanes()
	return context.Cause(ctx)
}

func (f *fetcher) doubt(fault error) {
	select {
	case f.doubts <- fault:
	default:
	}
}

func (f *fetcher) findLeaders(ctx context.Context) (map[mark.Partition]leader, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	topics, err := kadm.NewClient(f.client).ListTopicsWithInternal(ctx, kafkaconn.Topics(slices.Collect(maps.Keys(f.cursors)))...)
	if err != nil {
		return nil, fmt.Errorf("finding the source's leaders in Kafka: %w", err)
	}
	leaders := map[mark.Partition]leader{}
	for p := range f.cursors {
		if found, exists := topics[p.Topic].Partitions[p.Number]; exists && found.Leader >= 0 {
			leaders[p] = leader{found.Leader, found.LeaderEpoch}
		} else {
			f.doubt(fmt.Errorf("%s has no leader", p))
		}
	}
	return leaders, nil
}

// startLanes returns a function that stops them and waits. Until then they own the cursors.
func (f *fetcher) startLanes(stream context.Context, fail context.CancelCauseFunc, leaders map[mark.Partition]leader) (stop func()) {
	turns := map[int32][]*turn{}
	for p, l := range leaders {
		turns[l.broker] = append(turns[l.broker], &turn{cursor: f.cursors[p], leaderEpoch: l.epoch})
	}
	ctx, cancel := context.WithCancel(stream)
	var running sync.WaitGroup
	for broker, led := range turns {
		running.Go(func() {
			if err := f.drive(ctx, stream.Done(), f.client.Broker(int(broker)), newLane(led)); err != nil {
				fail(err)
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// drive runs a lane until ctx ends. What it has packed by then is still handed on, unless the stream has ended too.
func (f *fetcher) drive(ctx context.Context, ended <-chan struct{}, broker *kgo.Broker, l *lane) error {
	var throttling logs.RepeatedError
	for ctx.Err() == nil {
		req := l.request(time.Now())
		if req == nil {
			sleep(ctx, restTime)
			continue
		}
		resp, doubt := req.RequestWith(ctx, broker)
		answered := time.Now()
		if doubt == nil {
			doubt = kerr.ErrorForCode(resp.ErrorCode)
			if resp.ThrottleMillis > 0 {
				throttling.Warn(f.log, "Kafka throttles the fetches", errFetchQuota)
			}
		}
		var parcels []*parcel
		var err error
		switch refusal, refused := errors.AsType[*kerr.Error](doubt); {
		case ctx.Err() != nil:
			continue
		case refused && !refusal.Retriable:
			return fmt.Errorf("fetching from Kafka: %w", doubt)
		case doubt != nil:
			sleep(ctx, restTime)
		default:
			if parcels, doubt, err = l.take(resp, answered); err != nil {
				return err
			}
		}
		if doubt != nil {
			f.doubt(doubt)
		}
		trickle := len(parcels) > 0 && !parcels[len(parcels)-1].Backlog && !l.crowdedOut
		select {
		case f.out <- fetchResult{parcels, l.readUntil()}:
		case <-ended:
			return nil
		}
		if trickle {
			f.pace.wait(ctx, answered)
		}
	}
	return nil
}

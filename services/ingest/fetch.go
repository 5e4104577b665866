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

// Fetcher reads a stream's partitions, with a goroutine for each broker that
// leads some. It sends its own requests, as franz-go's consumer would decompress the answers.
type Fetcher struct {
	Client  *kgo.Client
	Log     *slog.Logger
	Cursors map[mark.Partition]*Cursor
	Pacer   *Pacer
	// Results takes each answer's parcels. The lane fetches again while they are sent.
	Results chan<- Result
	// transientErrs takes a passing fault, after which a leader may have moved.
	transientErrs chan error
}

// Result is what one answer of a broker gave.
type Result struct {
	Messages []*Message
	// Watermarks says how far in time the broker's partitions have been read, once the parcels are sent.
	Watermarks map[mark.Partition]int64
}

type leader struct{ broker, epoch int32 }

// leaderCheckInterval is how often leaders are looked up with no fault. One that was cut off from its cluster answers on, with nothing.
const leaderCheckInterval = 5 * time.Second

// Run fetches until ctx ends or a fault won't pass by itself.
func (f *Fetcher) Run(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	var leaders map[mark.Partition]leader
	var trouble logs.RepeatedError
	stopLanes := func() {}
	for ctx.Err() == nil {
		if now, err := f.findLeaders(ctx); err != nil {
			fail(err)
		} else if !maps.Equal(now, leaders) {
			stopLanes()
			leaders, stopLanes = now, f.startBrokerFetchers(ctx, fail, now)
		}
		sleep(ctx, retryBackoff)
		select {
		case doubt := <-f.transientErrs:
			trouble.Warn(f.Log, "cannot fetch, trying again", doubt)
		case <-time.After(leaderCheckInterval):
			trouble.End(f.Log, "fetching again")
		case <-ctx.Done():
		}
	}
	fail(nil)
	stopLanes()
	return context.Cause(ctx)
}

func (f *Fetcher) reportTransient(fault error) {
	select {
	case f.transientErrs <- fault:
	default:
	}
}

func (f *Fetcher) findLeaders(ctx context.Context) (map[mark.Partition]leader, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	topics, err := kadm.NewClient(f.Client).ListTopicsWithInternal(ctx, kafkaconn.Topics(slices.Collect(maps.Keys(f.Cursors)))...)
	if err != nil {
		return nil, fmt.Errorf("finding the source's leaders in Kafka: %w", err)
	}
	leaders := map[mark.Partition]leader{}
	for p := range f.Cursors {
		if found, exists := topics[p.Topic].Partitions[p.Number]; exists && found.Leader >= 0 {
			leaders[p] = leader{found.Leader, found.LeaderEpoch}
		} else {
			f.reportTransient(fmt.Errorf("%s has no leader", p))
		}
	}
	return leaders, nil
}

// startBrokerFetchers returns a function that stops them and waits. Until then they own the cursors.
func (f *Fetcher) startBrokerFetchers(stream context.Context, fail context.CancelCauseFunc, leaders map[mark.Partition]leader) (stop func()) {
	turns := map[int32][]*partitionFetch{}
	for p, l := range leaders {
		turns[l.broker] = append(turns[l.broker], &partitionFetch{Cursor: f.Cursors[p], leaderEpoch: l.epoch})
	}
	ctx, cancel := context.WithCancel(stream)
	var running sync.WaitGroup
	for broker, led := range turns {
		running.Go(func() {
			if err := f.fetchLoop(ctx, stream.Done(), f.Client.Broker(int(broker)), newBrokerFetcher(led)); err != nil {
				fail(err)
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// fetchLoop runs a lane until ctx ends. What it has packed by then is still handed on, unless the stream has ended too.
func (f *Fetcher) fetchLoop(ctx context.Context, ended <-chan struct{}, broker *kgo.Broker, l *brokerFetcher) error {
	var throttling logs.RepeatedError
	for ctx.Err() == nil {
		req := l.nextRequest(time.Now())
		if req == nil {
			sleep(ctx, retryBackoff)
			continue
		}
		resp, doubt := req.RequestWith(ctx, broker)
		answered := time.Now()
		if doubt == nil {
			doubt = kerr.ErrorForCode(resp.ErrorCode)
			if resp.ThrottleMillis > 0 {
				throttling.Warn(f.Log, "Kafka throttles the fetches", errFetchQuota)
			}
		}
		var parcels []*Message
		var err error
		switch refusal, refused := errors.AsType[*kerr.Error](doubt); {
		case ctx.Err() != nil:
			continue
		case refused && !refusal.Retriable:
			return fmt.Errorf("fetching from Kafka: %w", doubt)
		case doubt != nil:
			sleep(ctx, retryBackoff)
		default:
			if parcels, doubt, err = l.handleResponse(resp, answered); err != nil {
				return err
			}
		}
		if doubt != nil {
			f.reportTransient(doubt)
		}
		trickle := len(parcels) > 0 && !parcels[len(parcels)-1].Backlog && !l.responseFull
		select {
		case f.Results <- Result{parcels, l.watermarks()}:
		case <-ended:
			return nil
		}
		if trickle {
			f.Pacer.Wait(ctx, answered)
		}
	}
	return nil
}

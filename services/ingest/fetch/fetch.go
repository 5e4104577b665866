// Package fetch reads source partitions from Kafka, and packs their records into the messages that the ingest
// sends to the router. One such flowv1.Fetched message is called a fetch.
//
// The package sends its own fetch requests, because franz-go's consumer would decompress the responses. It
// reads only the headers of the record batches. The records go to the router still compressed, which is a
// fraction of their size.
//
// The caller makes a Cursor for each partition and runs a Fetcher. The fetcher sends a Result for each fetch
// response. Within a partition, the offset ranges of the results are in order and leave no gaps.
//
// Read the files in this order:
//
//	fetch.go   Fetcher: finds the leaders, and runs a fetch loop for each broker
//	cursor.go  Cursor: the read position in one partition
//	broker.go  builds one broker's fetch requests, and handles the responses
//	pack.go    cuts a fetch response into Messages
//	header.go  reads the header of a record batch
//	pace.go    Pacer: delays the next fetch request under light traffic
package fetch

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
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Fetcher reads the partitions of one stream, with a goroutine for each broker that leads some of them. Set
// all exported fields, then call Run once.
type Fetcher struct {
	// Client comes from NewClient. The caller closes it.
	Client *kgo.Client
	Log    *slog.Logger
	// Cursors has the partitions to read. Run owns the cursors until it returns.
	Cursors map[mark.Partition]*Cursor
	Pacer   *Pacer
	// Results gets the result of each fetch request. Once the receiver has taken a result, the fetcher sends
	// that broker the next request, while the receiver forwards the messages to the router.
	Results chan<- Result
	// transientErrs wakes Run after a transient error, because a leader may have moved.
	transientErrs chan error
}

// Result is what one fetch response contained.
type Result struct {
	// Messages must be sent in order. The list is empty if the response had no records, or if the request
	// failed.
	Messages []*Message
	// Watermarks has a time for each partition that the broker leads, in milliseconds since 1970. Once
	// Messages are sent, every record that was written to the partition before that time has been sent.
	Watermarks map[mark.Partition]int64
}

// LogChangedError means that a partition no longer contains a cursor's position: the offset is out of range,
// or Kafka truncated the log. The caller must resolve its start positions again.
type LogChangedError string

func (e LogChangedError) Error() string { return string(e) }

// lastFetchByName is the last version of the fetch request that identifies topics by name. Later versions
// need topic ids.
const lastFetchByName = 12

// NewClient returns a Kafka client for a Fetcher. topicsLackIDs must be true if a source topic has no topic
// id.
func NewClient(cfg *config.Config, topicsLackIDs bool) (*kgo.Client, error) {
	versions := kversion.Stable()
	if topicsLackIDs {
		versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), lastFetchByName)
	}
	return kafkaconn.Open(cfg, kgo.MaxVersions(versions))
}

// leader is the broker that leads a partition, and its leader epoch.
type leader struct{ broker, epoch int32 }

// leaderCheckInterval is how often the leaders are looked up while no request fails. The lookup is needed
// because a leader that is cut off from its cluster keeps sending empty responses, with no error.
const leaderCheckInterval = 5 * time.Second

// metadataTimeout bounds one lookup of the leaders.
const metadataTimeout = 10 * time.Second

// Run fetches until ctx ends, a fetch request fails permanently, or the leaders cannot be looked up. It
// returns the cause. Transient fetch errors are logged and retried. Whenever a leader changes, Run restarts
// the fetch loops of all brokers.
func (f *Fetcher) Run(ctx context.Context) error {
	f.transientErrs = make(chan error, 1)
	ctx, fail := context.WithCancelCause(ctx)
	var leaders map[mark.Partition]leader
	var fetchErrors logs.RepeatedError
	stopFetchers := func() {}
	for ctx.Err() == nil {
		if current, err := f.findLeaders(ctx); err != nil {
			fail(err)
		} else if !maps.Equal(current, leaders) {
			stopFetchers()
			leaders, stopFetchers = current, f.startBrokerFetchers(ctx, fail, current)
		}
		sleep(ctx, retryBackoff)
		select {
		case transientErr := <-f.transientErrs:
			fetchErrors.Warn(f.Log, "cannot fetch, trying again", transientErr)
		case <-time.After(leaderCheckInterval):
			fetchErrors.End(f.Log, "fetching again")
		case <-ctx.Done():
		}
	}
	fail(nil)
	stopFetchers()
	return context.Cause(ctx)
}

// reportTransient makes Run log err and look up the leaders again. If an earlier error is still queued, err
// is dropped.
func (f *Fetcher) reportTransient(err error) {
	select {
	case f.transientErrs <- err:
	default:
	}
}

// findLeaders returns the leader of each partition. A partition without a leader is left out, and reported as
// a transient error.
func (f *Fetcher) findLeaders(ctx context.Context) (map[mark.Partition]leader, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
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

// startBrokerFetchers starts a fetch loop for each broker. The returned function stops the loops and waits
// for them. Until it returns, each loop owns the cursors of its broker's partitions.
func (f *Fetcher) startBrokerFetchers(streamCtx context.Context, fail context.CancelCauseFunc, leaders map[mark.Partition]leader) (stop func()) {
	byBroker := map[int32][]*partitionFetch{}
	for p, l := range leaders {
		byBroker[l.broker] = append(byBroker[l.broker], &partitionFetch{Cursor: f.Cursors[p], leaderEpoch: l.epoch})
	}
	ctx, cancel := context.WithCancel(streamCtx)
	var running sync.WaitGroup
	for broker, partitions := range byBroker {
		running.Go(func() {
			if err := f.fetchLoop(ctx, streamCtx.Done(), f.Client.Broker(int(broker)), newBrokerFetcher(partitions)); err != nil {
				fail(err)
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// errFetchQuota explains a throttle in the log. A throttled fetch response has no records, so a quota can
// stop the flow without any error from Kafka.
var errFetchQuota = errors.New("over the quota consumer_byte_rate or request_percentage of Shunt's client id or user; " +
	"a record batch larger than ten seconds of consumer_byte_rate is never served")

// fetchLoop sends fetch requests to one broker, one at a time, until ctx ends. ctx also ends when a leader
// changes. Messages that are already packed are then still passed on, because the cursors have moved past
// them. They are dropped only if streamDone is closed.
func (f *Fetcher) fetchLoop(ctx context.Context, streamDone <-chan struct{}, broker *kgo.Broker, b *brokerFetcher) error {
	var throttling logs.RepeatedError
	for ctx.Err() == nil {
		req := b.nextRequest(time.Now())
		if req == nil {
			sleep(ctx, retryBackoff)
			continue
		}
		resp, transientErr := req.RequestWith(ctx, broker)
		respondedAt := time.Now()
		if transientErr == nil {
			transientErr = kerr.ErrorForCode(resp.ErrorCode)
			if resp.ThrottleMillis > 0 {
				throttling.Warn(f.Log, "Kafka throttles the fetches", errFetchQuota)
			}
		}
		var messages []*Message
		var err error
		switch brokerErr, fromBroker := errors.AsType[*kerr.Error](transientErr); {
		case ctx.Err() != nil:
			continue
		case fromBroker && !brokerErr.Retriable:
			return fmt.Errorf("fetching from Kafka: %w", transientErr)
		case transientErr != nil:
			sleep(ctx, retryBackoff)
		default:
			if messages, transientErr, err = b.handleResponse(resp, respondedAt); err != nil {
				return err
			}
		}
		if transientErr != nil {
			f.reportTransient(transientErr)
		}
		lightTraffic := len(messages) > 0 && !messages[len(messages)-1].Backlog && !b.responseFull
		select {
		case f.Results <- Result{messages, b.watermarks()}:
		case <-streamDone:
			return nil
		}
		if lightTraffic {
			f.Pacer.Wait(ctx, respondedAt)
		}
	}
	return nil
}

// sleep waits for d, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

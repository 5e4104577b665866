package ingest

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/ingest/fetch"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// fetchAndSend fetches the stream's partitions and sends the records to the router, until ctx ends or either
// part fails. Each stream gets a new Kafka client, so no records that were fetched for an earlier stream can
// appear in this one.
func (st *stream) fetchAndSend(ctx context.Context) error {
	cursors, topicsLackIDs := map[mark.Partition]*fetch.Cursor{}, false
	for p, state := range st.progress.owned {
		if state.readable() {
			cursors[p] = &fetch.Cursor{Partition: p, TopicID: state.topicID, Offset: state.acked, LastEpoch: state.ackedEpoch.LeaderEpoch(), Ahead: &state.ahead}
			if st.rebuilds.targets != nil {
				// During the rebuild, only the records that Kafka's mark has passed are read.
				cursors[p].Limit = new(state.opened.Sinks[mark.Kafka].GetOffset())
			}
		}
		if state.topicID == [16]byte{} {
			topicsLackIDs = true
		}
	}
	if st.progress.pausedSince != nil || len(cursors) == 0 {
		<-ctx.Done()
		return ctx.Err()
	}
	client, err := fetch.NewClient(st.cfg, topicsLackIDs)
	if err != nil {
		return err
	}
	defer func() { go client.Close() }() // Close can block for a second if a broker is gone.

	results := make(chan fetch.Result)
	fetcher := &fetch.Fetcher{
		Client: client, Log: st.log, Cursors: cursors, Results: results,
		Pacer: fetch.NewPacer(st.cfg.Kafka.CommitInterval.AsDuration(), st.progress.ackDelay),
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return fetcher.Run(ctx) })
	tasks.Go(func() error { return st.sendLoop(ctx, results) })
	return tasks.Wait()
}

// idleInterval is how often a stream with no traffic sends its watermarks. The publisher needs them to remove
// old stamps from Redis.
const idleInterval = 5 * time.Second

// sendLoop sends the fetcher's messages until ctx ends. A message's watermarks may count only the records of
// earlier messages, so a result moves the watermarks only after all its messages are sent.
func (st *stream) sendLoop(ctx context.Context, results <-chan fetch.Result) error {
	idle := time.NewTicker(idleInterval)
	defer idle.Stop()
	for {
		var result fetch.Result
		select {
		case <-ctx.Done():
			return ctx.Err()
		case result = <-results:
		case <-idle.C:
			result.Messages = []*fetch.Message{{Fetched: &flowv1.Fetched{}}}
		}
		watermarks := st.watermarks.current()
		for _, m := range result.Messages {
			m.Watermarks = watermarks
			if err := st.send(ctx, m); err != nil {
				return err
			}
			idle.Reset(idleInterval)
		}
		st.watermarks.setSent(result.Watermarks)
	}
}

// send waits for room in the window, and then sends the message. gRPC owns the message's data from then on.
func (st *stream) send(ctx context.Context, m *fetch.Message) error {
	for ctx.Err() == nil {
		var added bool
		if m.Sequence, added = st.progress.addToWindow(m, time.Now()); added {
			return st.routerStream.Send(&routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Fetched{Fetched: m.Fetched}, Data: m.Data})
		}
		select {
		case <-ctx.Done():
		case <-st.windowShrank:
		}
	}
	return ctx.Err()
}

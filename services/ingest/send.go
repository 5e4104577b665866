package ingest

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"golang.org/x/sync/errgroup"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// lastFetchByName is the last version of the request that can ask for a topic which has no id.
const lastFetchByName = 12

// fetchAndSend sends what it fetches until ctx ends or a fetch fails. Its client is
// new, so nothing fetched for an earlier stream can turn up in this one.
func (f *stream) fetchAndSend(ctx context.Context) error {
	cursors, versions := map[mark.Partition]*Cursor{}, kversion.Stable()
	for p, t := range f.progress.owned {
		if t.readable() {
			cursors[p] = &Cursor{Partition: p, TopicID: t.topicID, Offset: t.acked, LastEpoch: t.ackedEpoch.LeaderEpoch(), Ahead: &t.ahead}
			if f.rebuilds.targets != nil {
				cursors[p].Limit = new(t.opened.Sinks[mark.Kafka].GetOffset())
			}
		}
		if t.topicID == [16]byte{} {
			versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), lastFetchByName)
		}
	}
	if f.progress.pausedSince != nil || len(cursors) == 0 {
		<-ctx.Done()
		return ctx.Err()
	}
	client, err := kafkaconn.Open(f.cfg, kgo.MaxVersions(versions))
	if err != nil {
		return err
	}
	defer func() { go client.Close() }() // It can take a second to say goodbye to a broker that is gone.

	fetched := make(chan Result)
	source := &Fetcher{
		Client: client, Log: f.log, Cursors: cursors, Results: fetched, transientErrs: make(chan error, 1),
		Pacer: NewPacer(f.cfg.Kafka.CommitInterval.AsDuration(), f.progress),
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return source.Run(ctx) })
	tasks.Go(func() error { return f.sendLoop(ctx, fetched) })
	return tasks.Wait()
}

// idleInterval is how often a stream with no traffic sends its watermarks, which let the publisher free memory in Redis.
const idleInterval = 5 * time.Second

// sendLoop sends what the fetcher gives until ctx ends.
func (f *stream) sendLoop(ctx context.Context, fetched <-chan Result) error {
	idle := time.NewTicker(idleInterval)
	defer idle.Stop()
	for {
		var result Result
		select {
		case <-ctx.Done():
			return ctx.Err()
		case result = <-fetched:
		case <-idle.C:
			result.Messages = []*Message{{Fetched: &flowv1.Fetched{}}}
		}
		watermarks := f.watermarks.current()
		for _, p := range result.Messages {
			p.Watermarks = watermarks
			if err := f.send(ctx, p); err != nil {
				return err
			}
			idle.Reset(idleInterval)
		}
		f.watermarks.setSent(result.Watermarks)
	}
}

// send waits for room in the window, and hands the parcel's data to gRPC.
func (f *stream) send(ctx context.Context, p *Message) error {
	for ctx.Err() == nil {
		var admitted bool
		if p.Sequence, admitted = f.progress.addToWindow(p, time.Now()); admitted {
			return f.routerStream.Send(&routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Fetched{Fetched: p.Fetched}, Data: p.Data})
		}
		select {
		case <-ctx.Done():
		case <-f.windowShrank:
		}
	}
	return ctx.Err()
}

package ingest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

const (
	// These bound compressed bytes. A larger batch still comes, alone.
	fetchBytes, partitionFetchBytes = 1 << 20, 1 << 20
	// How long a broker may hold a fetch that finds nothing.
	fetchWait = 500 * time.Millisecond
	// longestPace bounds what gathering a trickle adds to latency.
	longestPace = 5 * time.Millisecond
)

// read sends what it fetches until ctx ends or a fetch fails. Its consumer is
// new, so nothing fetched for an earlier stream can turn up in this one.
func (f *flow) read(ctx context.Context) error {
	if f.progress.pausedSince != nil {
		<-ctx.Done()
		return ctx.Err()
	}
	pack := &packer{next: map[mark.Partition]int64{}, send: func(b *flowv1.Records, data []byte) error { return f.send(ctx, b, data) }}
	offsets := map[string]map[int32]kgo.Offset{}
	for p, t := range f.progress.tracks {
		if t.flowing() {
			if offsets[p.Topic] == nil {
				offsets[p.Topic] = map[int32]kgo.Offset{}
			}
			pack.next[p] = t.acked
			offsets[p.Topic][p.Number] = kgo.NewOffset().At(t.acked)
		}
	}
	consumer, err := kafkaconn.Open(f.cfg, append(kafkaconn.SourceOptions(),
		kgo.ConsumePartitions(offsets),
		kgo.FetchMaxBytes(fetchBytes),
		kgo.FetchMaxPartitionBytes(partitionFetchBytes),
		kgo.FetchMaxWait(fetchWait),
		kgo.WithPools(&fetchPools),
	)...)
	if err != nil {
		return err
	}
	defer func() { go consumer.Close() }() // It can take a second to say goodbye to a broker that is gone.

	// A trickle is gathered for a part of the commit interval, rather than sent record by record.
	pace := min(f.cfg.Kafka.CommitInterval.AsDuration()/4, longestPace)
	for {
		fetches := consumer.PollFetches(ctx)
		polled := time.Now()
		if err := f.checkFetches(fetches); err != nil {
			return err
		}
		backlog, err := pack.fetches(fetches)
		if err != nil {
			return err
		}
		if !backlog {
			sleep(ctx, pace-time.Since(polled))
		}
	}
}

func (f *flow) checkFetches(fetches kgo.Fetches) error {
	if failures := fetches.Errors(); len(failures) > 0 {
		e := failures[0]
		p := mark.Partition{Topic: e.Topic, Number: e.Partition}
		if errors.Is(e.Err, kerr.OffsetOutOfRange) {
			return change(p.String() + " no longer holds the offset asked for")
		}
		return fmt.Errorf("fetching %s from Kafka: %w", p, e.Err)
	}
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, p := range topic.Partitions {
				if t := f.progress.tracks[mark.Partition{Topic: topic.Topic, Number: p.Partition}]; topic.TopicID != [16]byte{} && topic.TopicID != t.topicID {
					return errTopicChanged(topic.Topic)
				}
			}
		}
	}
	return nil
}

// send waits for room in the window, and hands the batch's data to gRPC.
func (f *flow) send(ctx context.Context, b *flowv1.Records, data []byte) error {
	for ctx.Err() == nil {
		var admitted bool
		if b.Sequence, admitted = f.progress.admit(b, len(data)); admitted {
			return f.peer.Send(&routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Records{Records: b}, Data: data})
		}
		select {
		case <-ctx.Done():
		case <-f.room:
		}
	}
	return ctx.Err()
}

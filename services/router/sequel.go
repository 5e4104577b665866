package router

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/replay"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// sequel reads what the sources got after some letters' records, to find the
// keys that have changed since. Redis can't tell: a row holds no version, and a
// deleted one leaves no trace.
type sequel struct {
	*retrial
	contest  replay.Contest
	splitter *route.Splitter
	// since is the earliest timestamp of the records, and after has the lowest offset that follows one, by partition.
	since int64
	after map[mark.Partition]int64
	// next is how far each partition has been read.
	next map[mark.Partition]int64
}

func (r *retrial) newSequel(cases []*retried) *sequel {
	s := &sequel{r, replay.Contest{}, r.plan.NewSplitter(&route.Stats{}), math.MaxInt64, map[mark.Partition]int64{}, map[mark.Partition]int64{}}
	for _, c := range cases {
		if !c.attempt.Overwrites() {
			continue
		}
		s.contest.Enter(c.attempt, c.record)
		s.since = max(0, min(s.since, c.record.Timestamp))
		if offset, found := s.after[c.Source]; !found || c.Offset < offset {
			s.after[c.Source] = c.Offset + 1
		}
	}
	return s
}

// read goes on to the ends that the sources have now.
func (s *sequel) read(ctx context.Context) error {
	if len(s.contest) == 0 {
		return nil
	}
	topics, err := kafkaconn.SourceTopics(ctx, s.reader.Client, s.cfg)
	if err != nil {
		return err
	}
	var named []*flowv1.Partition
	partitions := kafkaconn.Partitions(topics)
	for _, p := range partitions {
		id := topics[p.Topic].ID
		named = append(named, &flowv1.Partition{Topic: p.Topic, Partition: p.Number, TopicId: id[:]})
	}
	spans, err := s.advance(ctx, partitions)
	if err != nil {
		return err
	}
	state := sequelState{s.rehearsal(), newHolders(named)}
	return kafkaconn.Read(ctx, s.cfg, spans, func(fetched []*kgo.Record) error {
		records := make([]route.Record, len(fetched))
		for i, r := range fetched {
			if records[i] = looseRecord(r); string(r.Value) == recordbatch.BeyondLimit {
				return rpc.Errorf(codes.FailedPrecondition, route.ReasonRecordTooLarge,
					"a replay cannot read %s at offset %d, beyond the first %d MiB of its Kafka batch, and might put an old row over that record's; rewrite the rows with shunt offsets seek --sinks instead",
					records[i].Source, r.Offset, recordbatch.MaxWholeBytes>>20)
			}
		}
		return s.splitter.RouteRecords(ctx, records, state, func(i int, w route.Write) { s.contest.Observe(records[i], w.Destination, w.Key()) })
	})
}

// advance returns what is unread, and takes it for read.
func (s *sequel) advance(ctx context.Context, partitions []mark.Partition) (spans []kafkaconn.Span, _ error) {
	// The ends come first: a partition with nothing as late as since starts at its end, which may have moved on.
	ends, err := kafkaconn.ListOffsets(ctx, s.reader.Admin.ListCommittedOffsets, partitions)
	if err != nil {
		return nil, err
	}
	starts, err := kafkaconn.ListOffsets(ctx, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
		return s.reader.Admin.ListOffsetsAfterMilli(ctx, s.since, topics...)
	}, partitions)
	if err != nil {
		return nil, err
	}
	for _, p := range partitions {
		from, begun := s.next[p]
		if !begun {
			from = min(starts[p], ends[p])
			if after, found := s.after[p]; found {
				from = min(from, after)
			}
		}
		spans, s.next[p] = append(spans, kafkaconn.Span{Partition: p, From: from, Until: ends[p]}), ends[p]
	}
	return spans, nil
}

func looseRecord(r *kgo.Record) route.Record {
	place := route.RecordID{Source: mark.Partition{Topic: r.Topic, Number: r.Partition}, Offset: r.Offset}
	return route.Record{RecordID: place, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
}

// sequelState answers as Redis answered the pipeline, and claims nothing.
type sequelState struct {
	*rehearsal
	holders holders
}

func (s sequelState) ClaimFirstSeen(ctx context.Context, days []*route.FirstSeenDay) error {
	for _, day := range days {
		if err := s.redis.peek(ctx, day, func(holder string, _ route.RecordID) route.RecordID { return s.holders.place(holder) }); err != nil {
			return err
		}
	}
	return nil
}

package deadletters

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
	"github.com/shunt-cdc/shunt/services/router/route"
)

// laterWriteScanner finds the keys that have changed since the letters' records
// were written. It reads the later source records, routes them without writing
// anything, and shows their writes to a conflictTracker.
//
// Redis cannot say which keys have changed: a row holds no version, and a deleted row leaves no trace.
type laterWriteScanner struct {
	*replayJob
	conflicts conflictTracker
	splitter  *route.Splitter
	// The scan of a partition starts at its first record from minTimestamp on, or
	// at its entry in afterFirstLetter if that is lower. minTimestamp is the earliest
	// timestamp of the letters' records. afterFirstLetter has, for each partition
	// that holds such records, the offset that follows the first of them.
	minTimestamp     int64
	afterFirstLetter map[mark.Partition]int64
	// scannedUntil is the offset at which the next scan of each partition starts.
	scannedUntil map[mark.Partition]int64
}

// newLaterWriteScanner returns a scanner for those items that would overwrite a key or a document.
func (j *replayJob) newLaterWriteScanner(items []*replayItem) *laterWriteScanner {
	s := &laterWriteScanner{
		replayJob: j, conflicts: conflictTracker{}, splitter: j.plan.NewSplitter(&route.Stats{}),
		minTimestamp: math.MaxInt64, afterFirstLetter: map[mark.Partition]int64{}, scannedUntil: map[mark.Partition]int64{},
	}
	for _, item := range items {
		if !item.attempt.overwrites() {
			continue
		}
		s.conflicts.track(item.attempt, item.record)
		s.minTimestamp = max(0, min(s.minTimestamp, item.record.Timestamp))
		if offset, found := s.afterFirstLetter[item.Source]; !found || item.Offset < offset {
			s.afterFirstLetter[item.Source] = item.Offset + 1
		}
	}
	return s
}

// scanToEnd scans the source partitions up to their current ends, from where the previous scan stopped.
func (s *laterWriteScanner) scanToEnd(ctx context.Context) error {
	if len(s.conflicts) == 0 {
		return nil
	}
	topics, err := kafkaconn.SourceTopics(ctx, s.reader.Client, s.Config)
	if err != nil {
		return err
	}
	var withTopicIDs []*flowv1.Partition
	partitions := kafkaconn.Partitions(topics)
	for _, p := range partitions {
		id := topics[p.Topic].ID
		withTopicIDs = append(withTopicIDs, &flowv1.Partition{Topic: p.Topic, Partition: p.Number, TopicId: id[:]})
	}
	spans, err := s.nextSpans(ctx, partitions)
	if err != nil {
		return err
	}
	state := s.State.NewScanState(withTopicIDs)
	return kafkaconn.ReadSpans(ctx, s.Config, spans, func(fetched []*kgo.Record) error {
		records := make([]route.Record, len(fetched))
		for i, r := range fetched {
			if records[i] = toRouteRecord(r); string(r.Value) == recordbatch.BeyondLimit {
				return rpc.Errorf(codes.FailedPrecondition, route.ReasonRecordTooLarge,
					"a replay cannot read %s at offset %d, beyond the first %d MiB of its Kafka batch, and might put an old row over that record's; rewrite the rows with shunt offsets seek --sinks instead",
					records[i].Source, r.Offset, recordbatch.MaxDecompressedBytes>>20)
			}
		}
		return s.splitter.RouteRecords(ctx, records, state, func(i int, w route.Write) { s.conflicts.observe(records[i], w.Destination, w.Key()) })
	})
}

// nextSpans returns the offset ranges that have not been scanned yet, and records them as scanned.
func (s *laterWriteScanner) nextSpans(ctx context.Context, partitions []mark.Partition) (spans []kafkaconn.Span, _ error) {
	// The ends are listed before the starts. A partition with no record from minTimestamp on starts
	// at its end, and that end may have moved on by the time the starts are listed. So a scan never
	// starts past the end that is listed here.
	ends, err := kafkaconn.ListOffsets(ctx, s.reader.Admin.ListCommittedOffsets, partitions)
	if err != nil {
		return nil, err
	}
	starts, err := kafkaconn.ListOffsets(ctx, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
		return s.reader.Admin.ListOffsetsAfterMilli(ctx, s.minTimestamp, topics...)
	}, partitions)
	if err != nil {
		return nil, err
	}
	for _, p := range partitions {
		from, started := s.scannedUntil[p]
		if !started {
			from = min(starts[p], ends[p])
			if after, found := s.afterFirstLetter[p]; found {
				from = min(from, after)
			}
		}
		spans, s.scannedUntil[p] = append(spans, kafkaconn.Span{Partition: p, From: from, Until: ends[p]}), ends[p]
	}
	return spans, nil
}

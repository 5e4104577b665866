package ingest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"google.golang.org/protobuf/types/known/durationpb"

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	"github.com/shunt-cdc/shunt/services/ingest/fetch"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// GetStatus implements ingestv1.IngestServer.
func (s *service) GetStatus(ctx context.Context, _ *ingestv1.GetStatusRequest) (*ingestv1.GetStatusResponse, error) {
	resp := &ingestv1.GetStatusResponse{Instance: s.name, Problem: s.groupErrors.Latest(), Halt: s.halt.Load()}
	current := s.progress.Load()
	if current == nil {
		return resp, nil
	}
	resp.Problem, resp.PausedSince = cmp.Or(s.streamErrors.Latest(), s.alignErrors.Latest()), current.pausedSince

	// The end offsets come from the broker, because a blocked stream fetches nothing and so does not see them
	// move. They are listed before the window is read, so that a working stream has already sent all records
	// up to those offsets.
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.RequestTimeout/2)
	defer cancel()
	ends, err := kafkaconn.ListOffsets(ctx, kadm.NewClient(s.kafka).ListCommittedOffsets, current.partitions())
	if err != nil {
		resp.Problem = cmp.Or(resp.Problem, err.Error())
	}
	resp.Partitions = current.status(ends)
	for _, p := range resp.Partitions {
		if repeated, found := s.mayRepeat.Load(mark.PartitionOf(p)); found {
			p.MayRepeat = repeated.(*ingestv1.OffsetRange)
		}
	}
	s.fetchAges(ctx, resp.Partitions)
	return resp, nil
}

// fetchAges sets the age of each lagging partition for which the window gave none. It fetches the partition's
// next undelivered record from Kafka.
func (s *service) fetchAges(ctx context.Context, partitions []*ingestv1.PartitionStatus) {
	waiting := map[mark.Partition]int64{}
	for _, p := range partitions {
		if p.Age == nil && p.Offset != nil && p.Halt == nil && *p.Offset < p.GetEndOffset() {
			waiting[mark.PartitionOf(p)] = *p.Offset
		}
	}
	timestamps := s.timestamps.At(ctx, s.cfg, waiting)
	for _, p := range partitions {
		if timestamp, found := timestamps[mark.PartitionOf(p)]; found {
			p.Age = kafkaconn.Age(timestamp)
		}
	}
}

// status describes each partition from the stream's own state and the given end offsets.
func (p *progress) status(ends map[mark.Partition]int64) []*ingestv1.PartitionStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	oldest := map[mark.Partition]int64{}
	for _, sent := range slices.Backward(p.window) {
		for i, data := range sent.partitions {
			if sent.firstTimestamps[i] != fetch.NoRecord {
				oldest[mark.PartitionOf(data)] = sent.firstTimestamps[i]
			}
		}
	}
	var all []*ingestv1.PartitionStatus
	for _, partition := range p.partitions() {
		state := p.owned[partition]
		status := &ingestv1.PartitionStatus{Topic: partition.Topic, Partition: partition.Number, Halt: state.halt}
		if state.readable() || state.opened != nil && state.opened.Offset != nil {
			status.Offset = new(state.acked)
		}
		end, hasEnd := ends[partition]
		if hasEnd {
			status.EndOffset = &end
		}
		if hasEnd && state.readable() && state.acked >= end {
			status.Age = durationpb.New(0)
		} else if timestamp, unacked := oldest[partition]; unacked && timestamp != fetch.UnknownTimestamp {
			status.Age = kafkaconn.Age(time.UnixMilli(timestamp))
		}
		all = append(all, status)
	}
	return all
}

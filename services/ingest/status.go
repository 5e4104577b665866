package ingest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"google.golang.org/protobuf/types/known/durationpb"

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

func (s *service) GetStatus(ctx context.Context, _ *ingestv1.GetStatusRequest) (*ingestv1.GetStatusResponse, error) {
	resp := &ingestv1.GetStatusResponse{Instance: s.name, Problem: s.groupErrors.Latest(), Halt: s.halt.Load()}
	current := s.progress.Load()
	if current == nil {
		return resp, nil
	}
	resp.Problem, resp.PausedSince = cmp.Or(s.streamErrors.Latest(), s.alignErrors.Latest()), current.pausedSince

	// The broker is asked now, since a stream that is held up sees nothing of the end.
	// It is asked first, so that a flowing stream has all up to that end in its window.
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

// fetchAges asks Kafka about the partitions that lag by an age that the stream cannot tell.
func (s *service) fetchAges(ctx context.Context, partitions []*ingestv1.PartitionStatus) {
	waiting := map[mark.Partition]int64{}
	for _, p := range partitions {
		if p.Age == nil && p.Offset != nil && p.Halt == nil && *p.Offset < p.GetEndOffset() {
			waiting[mark.PartitionOf(p)] = *p.Offset
		}
	}
	stamps := s.timestamps.At(ctx, s.cfg, waiting)
	for _, p := range partitions {
		if stamp, found := stamps[mark.PartitionOf(p)]; found {
			p.Age = kafkaconn.Age(stamp)
		}
	}
}

// status describes each partition as far as the stream itself knows it.
func (p *progress) status(ends map[mark.Partition]int64) []*ingestv1.PartitionStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	oldest := map[mark.Partition]int64{}
	for _, batch := range slices.Backward(p.window) {
		for i, r := range batch.partitions {
			if batch.firstTimestamps[i] != NoRecord {
				oldest[mark.PartitionOf(r)] = batch.firstTimestamps[i]
			}
		}
	}
	var all []*ingestv1.PartitionStatus
	for _, partition := range p.partitions() {
		t := p.owned[partition]
		status := &ingestv1.PartitionStatus{Topic: partition.Topic, Partition: partition.Number, Halt: t.halt}
		if t.readable() || t.opened != nil && t.opened.Offset != nil {
			status.Offset = new(t.acked)
		}
		end, ended := ends[partition]
		if ended {
			status.EndOffset = &end
		}
		if ended && t.readable() && t.acked >= end {
			status.Age = durationpb.New(0)
		} else if stamp, sent := oldest[partition]; sent && stamp != UnknownTimestamp {
			status.Age = kafkaconn.Age(time.UnixMilli(stamp))
		}
		all = append(all, status)
	}
	return all
}

package ingest

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kadm"

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

func (s *service) GetStatus(ctx context.Context, _ *ingestv1.GetStatusRequest) (*ingestv1.GetStatusResponse, error) {
	resp := &ingestv1.GetStatusResponse{Instance: s.name, Problem: s.groupTrouble.Latest()}
	current := s.progress.Load()
	if current == nil {
		return resp, nil
	}
	resp.Partitions, resp.Problem = current.status(), s.trouble.Latest()

	// The broker is asked now, since a stream that is held up sees nothing of the end.
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Patience/2)
	defer cancel()
	ends, err := kafkaconn.ListOffsets(ctx, kadm.NewClient(s.kafka).ListCommittedOffsets, current.partitions())
	if err != nil {
		resp.Problem = cmp.Or(resp.Problem, err.Error())
	}
	for _, p := range resp.Partitions {
		p.EndOffset = ends[mark.PartitionOf(p)]
	}
	return resp, nil
}

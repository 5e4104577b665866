package keeper

import (
	"context"
	"errors"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/offset-keeper/positions"
)

// Commit advances the stored positions to what the sinks have confirmed. The rules are in
// positions.Commit.
func (s *service) Commit(ctx context.Context, req *keeperv1.CommitRequest) (*keeperv1.CommitResponse, error) {
	group := s.groupOrDefault(req.Group)
	partitions, err := checkPartitions(s, group, req.Partitions, func(p *flowv1.PartitionPositions) error {
		if len(p.Sinks) == 0 {
			return errors.New("sinks is empty: give at least one position")
		}
		return checkPositions(p.Sinks)
	})
	if err != nil {
		return nil, err
	}
	_, err = s.updatePositions(ctx, updateRequest{group: group, partitions: partitions, tryCache: true}, func(i int, before storedState) (positions.State, *keeperv1.Move, error) {
		after, err := positions.Commit(before.State, positionsFromProto(req.Partitions[i].Sinks))
		if after.WrittenOffset == before.WrittenOffset {
			return after, nil, err
		}
		return after, &keeperv1.Move{Kind: keeperv1.MoveKind_MOVE_KIND_COMMIT, From: &before.WrittenOffset, To: after.WrittenOffset}, err
	})
	return &keeperv1.CommitResponse{}, err
}

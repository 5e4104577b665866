package keeper

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"time"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/offset-keeper/positions"
)

var errOldEtag = errors.New("the offsets changed since they were read")

// Open returns where each sink resumes in each partition, and stores those positions. The rules are
// in positions.ChooseStarts.
func (s *service) Open(ctx context.Context, req *keeperv1.OpenRequest) (*keeperv1.OpenResponse, error) {
	group, sinks := s.groupOrDefault(req.Group), req.Sinks
	if len(sinks) == 0 {
		sinks = []string{defaultSink}
	}
	if err := s.checkSinks(group, sinks); err != nil {
		return nil, err
	}
	partitions, err := checkPartitions(s, group, req.Partitions, func(p *keeperv1.OpenPartition) error {
		return cmp.Or(checkOffset(p.InitialOffset), checkOffset(p.EarliestOffset), checkTopicID(p.TopicId), checkPositions(p.Marks))
	})
	if err != nil {
		return nil, err
	}
	results := make([]positions.Starts, len(partitions))
	states, err := s.updatePositions(ctx, updateRequest{group: group, partitions: partitions}, func(i int, before storedState) (positions.State, *keeperv1.Move, error) {
		p := req.Partitions[i]
		// The caller read the sinks' marks after it read this etag. If the state has changed since,
		// the marks may be out of date.
		if p.Etag != nil && *p.Etag != before.etag() {
			return before.State, nil, errOldEtag
		}
		out, err := positions.ChooseStarts(before.State, positions.StartParams{
			Sinks: sinks, Marks: positionsFromProto(p.Marks),
			Initial: p.InitialOffset, Earliest: p.EarliestOffset, TopicID: hex.EncodeToString(p.TopicId),
		}, time.Now().UnixMilli())
		results[i] = out
		return out.State, moveForOpen(before, out), err
	})
	if err != nil {
		return nil, err
	}
	resp := &keeperv1.OpenResponse{}
	for i, p := range partitions {
		resp.Partitions = append(resp.Partitions, &keeperv1.OpenedPartition{
			Offsets: offsetsToProto(p, states[i]), Rebuild: results[i].Rebuild, Halt: results[i].Halt, MayRepeatUntil: results[i].MayRepeatUntil,
		})
	}
	return resp, nil
}

// moveForOpen returns the history's entry for the opening of one partition, or nil if there is
// nothing to record.
func moveForOpen(before storedState, out positions.Starts) *keeperv1.Move {
	move := &keeperv1.Move{To: out.WrittenOffset}
	if before.Sinks != nil {
		move.From = &before.WrittenOffset
	}
	switch {
	case out.Halt != "":
		return nil
	case out.MayRepeatUntil > 0:
		move.Kind, move.Sinks = keeperv1.MoveKind_MOVE_KIND_REPEAT, []string{mark.Kafka}
		move.From, move.To = new(out.Sinks[mark.Kafka].Offset), out.MayRepeatUntil
	case out.Rebuild:
		move.Kind, move.Sinks = keeperv1.MoveKind_MOVE_KIND_REBUILD, []string{mark.Redis}
	case before.HashEdited():
		move.Kind = keeperv1.MoveKind_MOVE_KIND_EDIT
	case before.Sinks == nil:
		move.Kind = keeperv1.MoveKind_MOVE_KIND_START
	case out.WrittenOffset > before.WrittenOffset:
		// The marks were ahead of the stored positions, because the last commit before a crash
		// never arrived.
		move.Kind = keeperv1.MoveKind_MOVE_KIND_COMMIT
	default:
		return nil
	}
	return move
}

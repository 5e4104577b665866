package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/offset-keeper/positions"
)

// seekPlan is a SeekRequest together with the partitions and offsets that the request resolves to.
type seekPlan struct {
	*keeperv1.SeekRequest
	group string
	// resolved has each partition to seek, with its new offset. The offsets are nil for a seek to
	// "current".
	resolved []*keeperv1.SeekPartition
	// ranges has the offsets that Kafka retains of each partition. It is nil if the seek did not
	// ask Kafka.
	ranges map[mark.Partition]offsetRange
	// target is the parsed `to` of the request. It is zero if the request lists partitions instead.
	target seekTarget
}

// Seek moves sinks to other offsets, in all the requested partitions or in none.
func (s *service) Seek(ctx context.Context, req *keeperv1.SeekRequest) (*keeperv1.SeekResponse, error) {
	plan := &seekPlan{SeekRequest: req, group: s.groupOrDefault(req.Group), resolved: req.Partitions}
	if err := s.checkSeek(plan); err != nil {
		return nil, err
	}
	if err := s.resolveSeek(ctx, plan); err != nil {
		return nil, rpc.Status(err)
	}
	u := updateRequest{group: plan.group, requestID: req.RequestId, dryRun: req.DryRun}
	for _, requested := range plan.resolved {
		u.partitions = append(u.partitions, mark.PartitionOf(requested))
	}
	effects := make([][]*keeperv1.SinkSeek, len(u.partitions))
	states, err := s.updatePositions(ctx, u, func(i int, before storedState) (positions.State, *keeperv1.Move, error) {
		after, err := plan.apply(plan.resolved[i], before.State, time.Now().UnixMilli())
		if err != nil {
			return after, nil, err
		}
		effects[i] = plan.effects(u.partitions[i], before, after)
		return after, plan.historyMove(effects[i]), nil
	})
	if err != nil {
		return nil, err
	}
	resp := &keeperv1.SeekResponse{Seeks: slices.Concat(effects...), To: plan.target.text}
	for i, p := range u.partitions {
		resp.Partitions = append(resp.Partitions, offsetsToProto(p, states[i]))
	}
	return resp, nil
}

// checkSeek validates the request, and sets plan.target.
func (s *service) checkSeek(plan *seekPlan) (err error) {
	switch {
	case (plan.To == "") == (len(plan.Partitions) == 0):
		return rpc.Invalidf("expected either to or partitions")
	case plan.To == "" && (len(plan.Topics) > 0 || plan.Partition != nil):
		return rpc.Invalidf("topics and partition go with to, not with partitions")
	case plan.To == targetCurrent && len(plan.Sinks) > 0:
		return rpc.Invalidf("sinks: a seek to current moves none")
	case len(plan.RequestId) > maxRequestIDBytes:
		return rpc.Invalidf("request_id: expected at most %d bytes", maxRequestIDBytes)
	}
	if err := cmp.Or(s.checkSelection(plan.group, plan.Topics, plan.Partition), s.checkSinks(plan.group, plan.Sinks)); err != nil {
		return err
	}
	if plan.To != "" {
		plan.target, err = parseTarget(plan.To, time.Now())
		return err
	}
	_, err = checkPartitions(s, plan.group, plan.Partitions, func(p *keeperv1.SeekPartition) error {
		switch {
		case p.Offset == nil:
			return errors.New("offset is required")
		case len(p.Except) > 0 && len(plan.Sinks) > 0:
			return errors.New("except can't go with sinks")
		}
		if err := s.checkSinks(plan.group, slices.Collect(maps.Keys(p.Except))); err != nil {
			return errors.New(rpc.Message(err))
		}
		return checkEachOffset(p, checkOffset)
	})
	return err
}

// checkEachOffset checks a partition's offset and the offsets of the sinks in its Except.
func checkEachOffset(p *keeperv1.SeekPartition, check func(int64) error) error {
	err := check(p.GetOffset())
	for _, offset := range p.Except {
		err = cmp.Or(err, check(offset))
	}
	return err
}

var errNoPosition = errors.New("no sink has a position yet; seek all sinks, to an offset or a time")

// apply returns a partition's state after the seek.
func (plan *seekPlan) apply(requested *keeperv1.SeekPartition, s positions.State, nowMillis int64) (positions.State, error) {
	if requested.Offset == nil {
		if s.Sinks == nil {
			return s, errNoPosition
		}
		// A seek to "current" only undoes an edit of the offsets hash. The timelines stay the same,
		// so the sinks' marks stay valid and nothing repeats.
		s.HashValue = new(strconv.FormatInt(s.WrittenOffset, 10))
		return s, nil
	}
	// If nothing is stored, a seek must move all sinks. Otherwise the other sinks would start at
	// the beginning of the partition, and ignore the source's start setting.
	if _, valid := s.HashOffset(); len(plan.Sinks) > 0 && s.Sinks == nil && !valid {
		return s, errNoPosition // The other sinks would start at the beginning, whatever the source's start says.
	}
	if len(plan.Sinks) > 0 && !s.MatchesTopic(plan.ranges[mark.PartitionOf(requested)].topicID) && len(plan.Sinks) < len(s.Sinks) {
		return s, fmt.Errorf("the topic was created again, so %w", errNoPosition)
	}
	s, err := positions.Seek(s, plan.Sinks, *requested.Offset, nowMillis)
	for sink, offset := range requested.Except {
		if err == nil {
			s, err = positions.Seek(s, []string{sink}, offset, nowMillis)
		}
	}
	return s, err
}

// effects returns, for each sink that the request moves, the old and the new offset, and how many
// offsets the sink repeats or skips.
func (plan *seekPlan) effects(p mark.Partition, before storedState, after positions.State) []*keeperv1.SinkSeek {
	retained, hasRange := plan.ranges[p]
	var effects []*keeperv1.SinkSeek
	for _, sink := range slices.Sorted(maps.Keys(after.Sinks)) {
		if len(plan.Sinks) > 0 && !slices.Contains(plan.Sinks, sink) {
			continue
		}
		e := &keeperv1.SinkSeek{Topic: p.Topic, Partition: p.Number, Sink: sink, To: after.Sinks[sink].Offset}
		from, known := before.resumeOffset(sink)
		if plan.To == targetCurrent {
			from = e.To
		}
		if known && before.MatchesTopic(retained.topicID) {
			e.From = &from
			if hasRange {
				from = min(from, max(retained.end, e.To)) // Offsets past the end of the partition were never read.
			}
			e.Repeated, e.Skipped = max(0, from-e.To), max(0, e.To-from)
		} else if hasRange {
			e.Skipped = e.To - retained.earliest
		}
		effects = append(effects, e)
	}
	return effects
}

// historyMove returns the history's entry for one partition, with the lowest old offset and the
// lowest new offset of the sinks. effects must not be empty.
func (plan *seekPlan) historyMove(effects []*keeperv1.SinkSeek) *keeperv1.Move {
	m := &keeperv1.Move{Kind: keeperv1.MoveKind_MOVE_KIND_SEEK, Sinks: plan.Sinks, From: effects[0].From, To: effects[0].To}
	for _, e := range effects {
		if m.To = min(m.To, e.To); e.GetFrom() < m.GetFrom() {
			m.From = e.From
		}
	}
	return m
}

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

	"google.golang.org/grpc/codes"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/offset-keeper/ledger"
)

// seek is a SeekRequest with its target turned into offsets.
type seek struct {
	*keeperv1.SeekRequest
	group string
	// destinations has no offsets if the target is current.
	destinations []*keeperv1.SeekPartition
	// spans has what Kafka holds, where it was asked.
	spans map[mark.Partition]span
	to    target
}

func (s *service) Seek(ctx context.Context, req *keeperv1.SeekRequest) (*keeperv1.SeekResponse, error) {
	k := &seek{SeekRequest: req, group: s.group(req.Group), destinations: req.Partitions}
	if err := s.checkSeek(k); err != nil {
		return nil, err
	}
	if err := s.locate(ctx, k); err != nil {
		return nil, rpc.Status(err)
	}
	u := update{group: k.group, requestID: req.RequestId, dryRun: req.DryRun}
	for _, d := range k.destinations {
		u.partitions = append(u.partitions, mark.PartitionOf(d))
	}
	effects := make([][]*keeperv1.SinkSeek, len(u.partitions))
	states, err := s.change(ctx, u, func(i int, before stored) (ledger.State, *keeperv1.Move, error) {
		after, err := k.apply(k.destinations[i], before.State, time.Now().UnixMilli())
		if err != nil {
			return after, nil, err
		}
		effects[i] = k.effects(u.partitions[i], before, after)
		return after, k.move(effects[i]), nil
	})
	if err != nil {
		return nil, err
	}
	resp := &keeperv1.SeekResponse{Seeks: slices.Concat(effects...), To: k.to.text}
	for i, p := range u.partitions {
		resp.Partitions = append(resp.Partitions, describe(p, states[i]))
	}
	return resp, nil
}

func (s *service) checkSeek(k *seek) (err error) {
	switch {
	case (k.To == "") == (len(k.Partitions) == 0):
		return rpc.Invalidf("expected either to or partitions")
	case k.To == "" && (len(k.Topics) > 0 || k.Partition != nil):
		return rpc.Invalidf("topics and partition go with to, not with partitions")
	case k.To == current && len(k.Sinks) > 0:
		return rpc.Invalidf("sinks: a seek to current moves none")
	case len(k.RequestId) > maxRequestIDBytes:
		return rpc.Invalidf("request_id: expected at most %d bytes", maxRequestIDBytes)
	}
	if err := cmp.Or(s.checkSelection(k.group, k.Topics, k.Partition), s.checkSinks(k.group, k.Sinks)); err != nil {
		return err
	}
	if k.To != "" {
		k.to, err = parseTarget(k.To, time.Now())
		return err
	}
	_, err = checkRequest(s, k.group, k.Partitions, func(p *keeperv1.SeekPartition) error {
		switch {
		case p.Offset == nil:
			return errors.New("offset is required")
		case len(p.Except) > 0 && len(k.Sinks) > 0:
			return errors.New("except can't go with sinks")
		}
		if err := s.checkSinks(k.group, slices.Collect(maps.Keys(p.Except))); err != nil {
			return errors.New(rpc.Message(err))
		}
		return eachOffset(p, checkOffset)
	})
	return err
}

func eachOffset(p *keeperv1.SeekPartition, check func(int64) error) error {
	err := check(p.GetOffset())
	for _, offset := range p.Except {
		err = cmp.Or(err, check(offset))
	}
	return err
}

var errNoPosition = errors.New("no sink has a position yet; seek all sinks, to an offset or a time")

// apply returns a partition's state after the seek.
func (k *seek) apply(d *keeperv1.SeekPartition, s ledger.State, nowMillis int64) (ledger.State, error) {
	if d.Offset == nil {
		if s.Sinks == nil {
			return s, errNoPosition
		}
		// The timelines stay, so the sinks' own marks stay in force and nothing repeats.
		s.Hash = new(strconv.FormatInt(s.Written, 10))
		return s, nil
	}
	if _, valid := s.Offset(); len(k.Sinks) > 0 && s.Sinks == nil && !valid {
		return s, errNoPosition // The other sinks would start at the beginning, whatever the source's start says.
	}
	if len(k.Sinks) > 0 && !s.BelongsTo(k.spans[mark.PartitionOf(d)].topicID) && len(k.Sinks) < len(s.Sinks) {
		return s, fmt.Errorf("the topic was created again, so %w", errNoPosition)
	}
	s, err := ledger.Seek(s, k.Sinks, *d.Offset, nowMillis)
	for sink, offset := range d.Except {
		if err == nil {
			s, err = ledger.Seek(s, []string{sink}, offset, nowMillis)
		}
	}
	return s, err
}

// effects says what the change from before to after means for each sink that was asked to move.
func (k *seek) effects(p mark.Partition, before stored, after ledger.State) []*keeperv1.SinkSeek {
	sp, asked := k.spans[p]
	var effects []*keeperv1.SinkSeek
	for _, sink := range slices.Sorted(maps.Keys(after.Sinks)) {
		if len(k.Sinks) > 0 && !slices.Contains(k.Sinks, sink) {
			continue
		}
		e := &keeperv1.SinkSeek{Topic: p.Topic, Partition: p.Number, Sink: sink, To: after.Sinks[sink].Offset}
		from, known := before.position(sink)
		if k.To == current {
			from = e.To
		}
		if known && before.BelongsTo(sp.topicID) {
			e.From = &from
			if asked {
				from = min(from, max(sp.end, e.To)) // What lies past the end was never read.
			}
			e.Repeated, e.Skipped = max(0, from-e.To), max(0, e.To-from)
		} else if asked {
			e.Skipped = e.To - sp.earliest
		}
		effects = append(effects, e)
	}
	return effects
}

// move is the history's entry for one partition's effects, of which there is at least one.
func (k *seek) move(effects []*keeperv1.SinkSeek) *keeperv1.Move {
	m := &keeperv1.Move{Kind: keeperv1.MoveKind_MOVE_KIND_SEEK, Sinks: k.Sinks, From: effects[0].From, To: effects[0].To}
	for _, e := range effects {
		if m.To = min(m.To, e.To); e.GetFrom() < m.GetFrom() {
			m.From = e.From
		}
	}
	return m
}

func notFoundf(format string, args ...any) error {
	return rpc.Errorf(codes.NotFound, "UNKNOWN_PARTITION", format, args...)
}

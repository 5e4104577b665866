package publisher

import (
	"context"
	"math"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

func checkOpen(open *flowv1.Open, group string) error {
	switch {
	case open == nil || len(open.Partitions) == 0:
		return rpc.Invalidf("a stream starts with open, for at least one partition")
	case open.Group != group:
		return rpc.Errorf(codes.FailedPrecondition, "WRONG_GROUP", "this publisher serves group %q, not %.300q", group, open.Group)
	case open.MemberId == "" || open.Instance == "" || open.Generation < 0:
		// The broker would take such a commit from anyone, and fence no one.
		return rpc.Invalidf("open needs the instance, member id and generation of a member of the group")
	}
	for _, p := range open.Partitions {
		if !config.LegalTopic(p.Topic) || p.Partition < 0 || len(p.TopicId) != 16 {
			return rpc.Invalidf("open: each partition needs a topic's name, its 16-byte id and a number")
		}
	}
	return nil
}

// readMarks gathers the sinks' marks into the answer to open.
func readMarks(ctx context.Context, sinks []sink.Sink, open *flowv1.Open) (*flowv1.Opened, error) {
	opened := &flowv1.Opened{}
	for _, p := range open.Partitions {
		opened.Marks = append(opened.Marks, &flowv1.PartitionPositions{Topic: p.Topic, Partition: p.Partition, Sinks: map[string]*flowv1.Position{}})
	}
	for _, s := range sinks {
		marks, err := s.Marks(ctx)
		if err != nil {
			return nil, err
		}
		opened.Sinks = append(opened.Sinks, s.Name())
		for _, p := range opened.Marks {
			if position, found := marks[mark.PartitionOf(p)]; found {
				p.Sinks[s.Name()] = position.Proto()
			}
		}
	}
	return opened, nil
}

// frontier holds the offset at which each partition's next range must start.
type frontier map[mark.Partition]int64

// checkBegin returns each sink's starts, and the lowest for each partition.
func checkBegin(begin *flowv1.Begin, opened *flowv1.Opened) (map[string]mark.Positions, frontier, error) {
	if begin == nil {
		return nil, nil, rpc.Invalidf("expected begin after open")
	}
	unused := map[mark.Partition]bool{}
	for _, p := range opened.Marks {
		unused[mark.PartitionOf(p)] = true
	}
	starts, next := map[string]mark.Positions{}, frontier{}
	for _, name := range opened.Sinks {
		starts[name] = mark.Positions{}
	}
	for _, start := range begin.Starts {
		p := mark.PartitionOf(start)
		if !unused[p] {
			return nil, nil, rpc.Invalidf("begin: %.300s was not opened, or is given twice", p)
		}
		unused[p], next[p] = false, math.MaxInt64
		for _, name := range opened.Sinks {
			position := mark.FromProto(start.Sinks[name])
			if position.Timeline < 1 || position.Offset < 0 {
				return nil, nil, rpc.Invalidf("begin: %s has no position for sink %s", p, name)
			}
			starts[name][p], next[p] = position, min(next[p], position.Offset)
		}
	}
	return starts, next, nil
}

// advance refuses a range that leaves a gap, over which a mark would otherwise jump.
func (f frontier) advance(ranges []*flowv1.Range) error {
	for _, r := range ranges {
		p := mark.PartitionOf(r)
		if next, begun := f[p]; !begun || r.From != next {
			return rpc.Invalidf("%.300s: a range starts at %d, which is not where the last one ended", p, r.From)
		}
		f[p] = r.Until
	}
	return nil
}

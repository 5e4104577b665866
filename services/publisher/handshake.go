package publisher

import (
	"context"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// handshake responds to Open with the sinks' marks, receives Begin, and tells each sink where to start.
func (s *stream) handshake(ctx context.Context, open *flowv1.Open) (sink.Starts, error) {
	var all []sink.Resumable
	for _, store := range s.storeWriters {
		all = append(all, store)
	}
	all = append(all, s.kafkaWriter)
	opened, err := readMarks(ctx, all, open)
	if err != nil {
		return nil, err
	}
	if err := s.reply(&flowv1.Reply{Kind: &flowv1.Reply_Opened{Opened: opened}}); err != nil {
		return nil, err
	}
	req, err := s.peer.Recv()
	if err != nil {
		return nil, err
	}
	starts, err := parseBegin(req.GetBegin(), opened)
	if err != nil {
		return nil, err
	}
	for _, each := range all {
		if err := each.Begin(ctx, starts); err != nil {
			return nil, err
		}
	}
	return starts, nil
}

func checkOpen(open *flowv1.Open, group string) error {
	switch {
	case open == nil || len(open.Partitions) == 0:
		return rpc.Invalidf("a stream starts with open, for at least one partition")
	case open.Group != group:
		return rpc.Errorf(codes.FailedPrecondition, "WRONG_GROUP", "this publisher serves group %q, not %.300q", group, open.Group)
	case open.MemberId == "" || open.Instance == "" || open.Generation < 0:
		// The broker accepts an offset commit without a member from any client, so no stale ingest would be fenced.
		return rpc.Invalidf("open needs the instance, member id and generation of a member of the group")
	}
	for _, p := range open.Partitions {
		if !config.LegalTopic(p.Topic) || p.Partition < 0 || len(p.TopicId) != 16 {
			return rpc.Invalidf("open: each partition needs a topic's name, its 16-byte id and a number")
		}
	}
	return nil
}

// readMarks returns the response to Open, with the marks that each sink holds.
func readMarks(ctx context.Context, all []sink.Resumable, open *flowv1.Open) (*flowv1.Opened, error) {
	opened := &flowv1.Opened{}
	for _, p := range open.Partitions {
		opened.Marks = append(opened.Marks, &flowv1.PartitionPositions{Topic: p.Topic, Partition: p.Partition, Sinks: map[string]*flowv1.Position{}})
	}
	for _, s := range all {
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

// parseBegin checks that Begin names only opened partitions, and gives every sink a position in each named partition.
func parseBegin(begin *flowv1.Begin, opened *flowv1.Opened) (sink.Starts, error) {
	if begin == nil {
		return nil, rpc.Invalidf("expected begin after open")
	}
	unused := map[mark.Partition]bool{}
	for _, p := range opened.Marks {
		unused[mark.PartitionOf(p)] = true
	}
	starts := sink.Starts{}
	for _, name := range opened.Sinks {
		starts[name] = mark.Positions{}
	}
	for _, start := range begin.Starts {
		p := mark.PartitionOf(start)
		if !unused[p] {
			return nil, rpc.Invalidf("begin: %.300s was not opened, or is given twice", p)
		}
		unused[p] = false
		for _, name := range opened.Sinks {
			position := mark.FromProto(start.Sinks[name])
			if position.Timeline < 1 || position.Offset < 0 {
				return nil, rpc.Invalidf("begin: %s has no position for sink %s", p, name)
			}
			starts[name][p] = position
		}
	}
	return starts, nil
}

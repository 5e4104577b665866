package ingest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// open starts the gRPC call, runs the handshake, and sets the stream's progress, watermarks and rebuilds. The
// contexts reading and call are those of runStream.
func (st *stream) open(reading, call context.Context, cancelCall context.CancelFunc, a assignment) error {
	// The publisher may have to wait until another producer's transaction has timed out, and so may this
	// ingest when it reads the group's offsets.
	ctx, cancel := context.WithTimeout(reading, callTimeout+4*st.cfg.Kafka.SessionTimeout.AsDuration())
	defer cancel()
	defer context.AfterFunc(ctx, cancelCall)() // A stream that has not begun has nothing to drain, so its call is canceled at once.
	prepareCtx, cancelPrepare := context.WithTimeout(ctx, callTimeout)
	defer cancelPrepare()
	o, err := st.newOpener(prepareCtx, a)
	if err != nil {
		return err
	}
	if st.routerStream, err = st.router.Split(call); err != nil {
		return callError(config.Router, err)
	}
	if st.progress, err = o.handshake(ctx, st.routerStream); err != nil {
		return err
	}
	st.watermarks, st.rebuilds = newWatermarks(st.progress.partitions()), o.rebuilds
	st.updateOthersWatermark(ctx, o.listedAt, o.topics, o.stored)
	previous := st.service.progress.Swap(st.progress)
	for p, state := range st.progress.owned {
		if before := previous.owned[p]; state.halt != nil && (before == nil || !proto.Equal(before.halt, state.halt)) {
			st.log.Error("partition halted", "partition", p, "reason", state.halt.Reason, "why", state.halt.Detail, "mend", state.halt.Mend)
		}
	}
	if st.streamErrors.Latest() == "" {
		st.log.Info("stream open", "partitions", len(st.progress.owned), "paused", st.progress.pausedSince != nil)
	}
	return nil
}

// opener holds the state of one stream's handshake. The order of the steps matters: the keeper is read first,
// and the sinks' marks after it. The keeper's Open then fails if the keeper's entries changed in between.
type opener struct {
	*service
	assignment
	admin  *kadm.Client
	topics kadm.TopicDetails
	// listedAt is when topics was requested from Kafka.
	listedAt time.Time
	// stored is what the keeper had for all source partitions before the marks were read.
	stored map[mark.Partition]*keeperv1.PartitionOffsets
	// pausedSince is set if the pipeline is paused. A stream still opens then, because opening fences the
	// previous stream and brings the keeper's positions up to the marks.
	pausedSince *timestamppb.Timestamp
	// initialOffsets has the start offset of each partition of a new source, including the partitions that
	// other ingests own.
	initialOffsets map[mark.Partition]int64
	// halts has the partitions of the new sources that must not be read. See resume.Unknown.
	halts map[mark.Partition]*ingestv1.Halt
	// rebuilds is set by the handshake.
	rebuilds rebuilds
}

// newOpener prepares a handshake. It attaches to the keeper, lists the source topics, and reads what the
// keeper has stored for them.
func (s *service) newOpener(ctx context.Context, a assignment) (*opener, error) {
	o := &opener{
		service: s, assignment: a, admin: kadm.NewClient(s.kafka), listedAt: time.Now(),
		initialOffsets: map[mark.Partition]int64{}, halts: map[mark.Partition]*ingestv1.Halt{},
	}
	var err error
	if o.pausedSince, err = s.attach(ctx); err != nil {
		return nil, err
	}
	if o.topics, err = kafkaconn.SourceTopics(ctx, s.kafka, s.cfg); err != nil {
		return nil, err
	}
	// A deleted topic stays in the assignment until the group notices.
	o.partitions = slices.DeleteFunc(slices.Clone(a.partitions), func(p mark.Partition) bool {
		_, exists := o.topics[p.Topic].Partitions[p.Number]
		return !exists
	})
	if len(o.partitions) == 0 {
		return nil, fmt.Errorf("source partition %s no longer exists", a.partitions[0])
	}
	o.stored, _, err = s.storedOffsets(ctx, o.topics.Names())
	return o, err
}

// handshake sends Open, receives the sinks' marks in Opened, resolves the start positions, and sends them in
// Begin. After that, the stream is ready for its first fetch.
func (o *opener) handshake(ctx context.Context, routerStream routerv1.Router_SplitClient) (*progress, error) {
	open := &flowv1.Open{
		Group: o.cfg.Kafka.Group, Instance: o.name, MemberId: o.memberID, Generation: o.generation, Partitions: o.partitionMessages(o.partitions),
	}
	_ = routerStream.Send(&routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Open{Open: open}}) // If Send fails, Recv returns the error.
	resp, err := routerStream.Recv()
	if err != nil {
		return nil, callError(config.Router, err)
	}
	opened := resp.GetReply().GetOpened()
	if opened == nil {
		return nil, errDraining
	}
	if err := o.checkLookupWriters(ctx, opened.LookupWriters); err != nil {
		return nil, err
	}
	if err := o.planNewSources(ctx); err != nil {
		return nil, err
	}
	resolved, err := o.resolvePositions(ctx, opened)
	if err != nil {
		return nil, err
	}
	if o.rebuilds, err = o.findRebuilds(ctx, opened, resolved); err != nil {
		return nil, err
	}
	_ = routerStream.Send(&routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Begin{Begin: &flowv1.Begin{Starts: resolved.positions()}}})
	return resolved, nil
}

// storedOffsets returns what the keeper has for the topics' partitions, and when the pipeline was paused, if
// it is.
func (s *service) storedOffsets(ctx context.Context, topics []string) (stored map[mark.Partition]*keeperv1.PartitionOffsets, pausedSince *timestamppb.Timestamp, err error) {
	resp, err := s.keeper.Get(ctx, &keeperv1.GetRequest{Group: s.cfg.Kafka.Group, Topics: topics})
	if err != nil {
		return nil, nil, callError(config.OffsetKeeper, err)
	}
	stored = map[mark.Partition]*keeperv1.PartitionOffsets{}
	for _, offsets := range resp.Partitions {
		stored[mark.PartitionOf(offsets)] = offsets
	}
	return stored, resp.PausedSince, nil
}

func (o *opener) topicID(topic string) []byte {
	id := o.topics[topic].ID
	return id[:]
}

// partitionMessages converts partitions to their protobuf form, with the topic ids.
func (o *opener) partitionMessages(partitions []mark.Partition) []*flowv1.Partition {
	var messages []*flowv1.Partition
	for _, p := range partitions {
		messages = append(messages, &flowv1.Partition{Topic: p.Topic, Partition: p.Number, TopicId: o.topicID(p.Topic)})
	}
	return messages
}

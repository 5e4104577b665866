package ingest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"google.golang.org/protobuf/types/known/timestamppb"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/ingest/resume"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

// opener is the handshake of one stream. Its order matters: the keeper is read,
// then the marks, and the keeper's Open fails if it changed in between.
type opener struct {
	*service
	assignment
	admin  *kadm.Client
	topics kadm.TopicDetails
	// listedAt is when the topics were asked for.
	listedAt time.Time
	stored   map[mark.Partition]*keeperv1.PartitionOffsets
	// A paused stream still opens: that fences the one before, and brings the keeper up to the marks.
	pausedSince *timestamppb.Timestamp
	// initialOffsets has the first offset of each partition, owned or not, of the sources that are new.
	initialOffsets map[mark.Partition]int64
	halts          map[mark.Partition]*ingestv1.Halt
	// rebuilds is set by the handshake.
	rebuilds rebuilds
}

// newOpener reads the source topics and what the keeper has for them.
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

func (o *opener) partitionMessages(partitions []mark.Partition) []*flowv1.Partition {
	var described []*flowv1.Partition
	for _, p := range partitions {
		described = append(described, &flowv1.Partition{Topic: p.Topic, Partition: p.Number, TopicId: o.topicID(p.Topic)})
	}
	return described
}

// handshake takes a new stream as far as its first batch.
func (o *opener) handshake(ctx context.Context, peer routerv1.Router_SplitClient) (*progress, error) {
	open := &flowv1.Open{
		Group: o.cfg.Kafka.Group, Instance: o.name, MemberId: o.memberID, Generation: o.generation, Partitions: o.partitionMessages(o.partitions),
	}
	_ = peer.Send(&routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Open{Open: open}}) // Recv gives the error.
	resp, err := peer.Recv()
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
	p, err := o.resolvePositions(ctx, opened)
	if err != nil {
		return nil, err
	}
	if o.rebuilds, err = o.findRebuilds(ctx, opened, p); err != nil {
		return nil, err
	}
	_ = peer.Send(&routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Begin{Begin: &flowv1.Begin{Starts: p.positions()}}})
	return p, nil
}

// planNewSources fills starts or halts for each source that the keeper has nothing for.
func (o *opener) planNewSources(ctx context.Context) error {
	unknown := map[*config.Source]bool{}
	for _, p := range o.partitions {
		unknown[o.cfg.SourceOf(p.Topic)] = true
	}
	for p := range o.stored {
		delete(unknown, o.cfg.SourceOf(p.Topic))
	}
	for source := range unknown {
		all := slices.DeleteFunc(kafkaconn.Partitions(o.topics), func(p mark.Partition) bool { return o.cfg.SourceOf(p.Topic) != source })
		group, err := kafkaconn.FetchGroupOffsets(ctx, o.kafka, o.cfg.Kafka.Group, o.partitionMessages(all))
		if err != nil {
			return err
		}
		switch resume.OriginOf(resume.SourceFacts{HasMarks: len(group.Marks) > 0, HasForeignOffsets: len(group.Foreign) > 0, HasStart: source.Start != ""}) {
		case resume.FromStart:
			// A topic that appeared while we were running holds nothing from before the start.
			all = slices.DeleteFunc(all, func(p mark.Partition) bool { return !o.startupTopics[p.Topic] })
			starts, err := kafkaconn.ListOffsets(ctx, o.startLister(source), all)
			if err != nil {
				return err
			}
			maps.Copy(o.initialOffsets, starts)
		case resume.Unknown:
			topics := kafkaconn.Topics(all)
			for _, p := range all {
				o.halts[p] = resume.HashNotFound(topics, rediskey.Offsets(o.cfg, p.Topic, o.cfg.Kafka.Group), o.cfg.Kafka.Group)
			}
		case resume.FromBeginning:
		}
	}
	return nil
}

func (o *opener) startLister(source *config.Source) kafkaconn.Lister {
	switch {
	case source.Start == config.Latest:
		return o.admin.ListCommittedOffsets
	case !source.StartTime.IsZero():
		return func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
			return o.admin.ListOffsetsAfterMilli(ctx, source.StartTime.UnixMilli(), topics...)
		}
	}
	return o.admin.ListStartOffsets
}

// resolvePositions asks the keeper where each sink resumes.
func (o *opener) resolvePositions(ctx context.Context, opened *flowv1.Opened) (*progress, error) {
	earliest, err := kafkaconn.ListOffsets(ctx, o.admin.ListStartOffsets, o.partitions)
	if err != nil {
		return nil, err
	}
	var answers []*keeperv1.OpenedPartition
	if req := o.keeperRequest(opened, earliest); len(req.Partitions) > 0 {
		resp, err := o.keeper.Open(ctx, req)
		if err != nil {
			return nil, callError(config.OffsetKeeper, err)
		}
		answers = resp.Partitions
	}
	// After the keeper's answer, so that no valid position can lie past the end.
	end, err := kafkaconn.ListOffsets(ctx, o.admin.ListEndOffsets, o.partitions)
	if err != nil {
		return nil, err
	}

	epochEnds, err := o.epochEnds(ctx, answers)
	if err != nil {
		return nil, err
	}

	progress := newProgress(o.partitions)
	progress.pausedSince = o.pausedSince
	for p, t := range progress.owned {
		t.topicID, t.halt = o.topics[p.Topic].ID, o.halts[p]
	}
	rebuilds, shortened := 0, 0
	for _, answer := range answers {
		p := mark.PartitionOf(answer.Offsets)
		if t, owned := progress.owned[p]; owned {
			log := resume.PartitionLog{Earliest: earliest[p], End: end[p], EpochEnds: epochEnds[p]}
			t.start(answer.Offsets, resume.HaltOf(answer, log, rediskey.Offsets(o.cfg, p.Topic, o.cfg.Kafka.Group)))
			if answer.Rebuild {
				rebuilds++
			}
			if answer.Rebuild && earliest[p] > 0 {
				shortened++
			}
			if until := answer.MayRepeatUntil; until > 0 {
				from := answer.Offsets.Sinks[mark.Kafka].GetOffset()
				o.mayRepeat.Store(p, &ingestv1.OffsetRange{From: from, Until: until})
				o.log.Warn("Kafka lost the group's offset after a crash; the facts of these offsets may be published twice", "partition", p, "from", from, "until", until)
			}
		}
	}
	if rebuilds > 0 {
		o.log.Warn("Redis lost its data; rebuilding it from the oldest records that the source retains", "partitions", rebuilds)
	}
	if shortened > 0 {
		o.log.Error("the source has dropped its oldest records, so the rebuild may lack rows and the keys of first_seen",
			"partitions", shortened, "mend", "run the CDC tool's snapshot of the dimension tables again")
	}
	return progress, nil
}

func (o *opener) keeperRequest(opened *flowv1.Opened, earliest map[mark.Partition]int64) *keeperv1.OpenRequest {
	entries := map[mark.Partition]*keeperv1.OpenPartition{}
	add := func(p mark.Partition, initial int64) {
		if entries[p] == nil {
			entries[p] = &keeperv1.OpenPartition{
				Topic: p.Topic, Partition: p.Number, TopicId: o.topicID(p.Topic),
				InitialOffset: initial, EarliestOffset: earliest[p], Etag: new(o.stored[p].GetEtag()),
			}
		}
	}
	for p, start := range o.initialOffsets {
		add(p, start)
	}
	for _, marks := range opened.Marks {
		if p := mark.PartitionOf(marks); o.halts[p] == nil {
			add(p, earliest[p])
			entries[p].Marks = marks.Sinks
		}
	}
	req := &keeperv1.OpenRequest{Group: o.cfg.Kafka.Group, Sinks: opened.Sinks}
	for _, p := range slices.SortedFunc(maps.Keys(entries), mark.Compare) {
		req.Partitions = append(req.Partitions, entries[p])
	}
	return req
}

package ingest

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/ingest/resume"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

// planNewSources decides where each new source starts, and fills initialOffsets or halts. A source is new if
// the keeper has nothing for any of its partitions.
func (o *opener) planNewSources(ctx context.Context) error {
	newSources := map[*config.Source]bool{}
	for _, p := range o.partitions {
		newSources[o.cfg.SourceOf(p.Topic)] = true
	}
	for p := range o.stored {
		delete(newSources, o.cfg.SourceOf(p.Topic))
	}
	for source := range newSources {
		all := slices.DeleteFunc(kafkaconn.Partitions(o.topics), func(p mark.Partition) bool { return o.cfg.SourceOf(p.Topic) != source })
		group, err := kafkaconn.FetchGroupOffsets(ctx, o.kafka, o.cfg.Kafka.Group, o.partitionMessages(all))
		if err != nil {
			return err
		}
		switch resume.OriginOf(resume.SourceFacts{HasMarks: len(group.Marks) > 0, HasForeignOffsets: len(group.Foreign) > 0, HasStart: source.Start != ""}) {
		case resume.FromStart:
			// A topic that appeared while this ingest was running holds nothing from before the source's
			// start, so it is read from its beginning.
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

// startLister returns the function that lists the offsets for a source's `start` setting.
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

// resolvePositions gives the sinks' marks to the keeper, which returns the position at which each sink
// resumes. A partition is halted if Kafka no longer holds one of its positions. The result is the new
// stream's progress.
func (o *opener) resolvePositions(ctx context.Context, opened *flowv1.Opened) (*progress, error) {
	earliest, err := kafkaconn.ListOffsets(ctx, o.admin.ListStartOffsets, o.partitions)
	if err != nil {
		return nil, err
	}
	var resolved []*keeperv1.OpenedPartition
	if req := o.keeperRequest(opened, earliest); len(req.Partitions) > 0 {
		resp, err := o.keeper.Open(ctx, req)
		if err != nil {
			return nil, callError(config.OffsetKeeper, err)
		}
		resolved = resp.Partitions
	}
	// The end offsets are listed after the keeper has responded, so that no valid position can lie past them.
	end, err := kafkaconn.ListOffsets(ctx, o.admin.ListEndOffsets, o.partitions)
	if err != nil {
		return nil, err
	}

	epochEnds, err := o.epochEnds(ctx, resolved)
	if err != nil {
		return nil, err
	}

	progress := newProgress(o.partitions)
	progress.pausedSince = o.pausedSince
	for p, state := range progress.owned {
		state.topicID, state.halt = o.topics[p.Topic].ID, o.halts[p]
	}
	rebuilds, trimmed := 0, 0
	for _, partition := range resolved {
		p := mark.PartitionOf(partition.Offsets)
		if state, owned := progress.owned[p]; owned {
			log := resume.PartitionLog{Earliest: earliest[p], End: end[p], EpochEnds: epochEnds[p]}
			state.start(partition.Offsets, resume.HaltOf(partition, log, rediskey.Offsets(o.cfg, p.Topic, o.cfg.Kafka.Group)))
			if partition.Rebuild {
				rebuilds++
			}
			if partition.Rebuild && earliest[p] > 0 {
				trimmed++
			}
			if until := partition.MayRepeatUntil; until > 0 {
				from := partition.Offsets.Sinks[mark.Kafka].GetOffset()
				o.mayRepeat.Store(p, &ingestv1.OffsetRange{From: from, Until: until})
				o.log.Warn("Kafka lost the group's offset after a crash; the facts of these offsets may be published twice", "partition", p, "from", from, "until", until)
			}
		}
	}
	if rebuilds > 0 {
		o.log.Warn("Redis lost its data; rebuilding it from the oldest records that the source retains", "partitions", rebuilds)
	}
	if trimmed > 0 {
		o.log.Error("the source has dropped its oldest records, so the rebuild may lack rows and the keys of first_seen",
			"partitions", trimmed, "mend", "run the CDC tool's snapshot of the dimension tables again")
	}
	return progress, nil
}

// keeperRequest builds the request for the keeper's Open. It has the stream's partitions with their marks,
// except the halted ones, and every partition in initialOffsets.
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

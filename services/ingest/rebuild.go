package ingest

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/sinks"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// rebuilds describes the rebuilds of Redis that a stream must wait for, because the pipeline reads state from
// Redis. In a rebuild, Redis has lost its data, and gets the source's records again until it reaches Kafka's
// mark.
type rebuilds struct {
	// lookupWriters are the groups that write the rows which this pipeline's lookups read.
	lookupWriters []string
	// targets is set while the keys of first_seen or the stamps of documents are rebuilt. The stream then
	// reads no new records. Until Redis has reached Kafka's mark in every partition, a key could pass
	// first_seen a second time, or an older change could overwrite a document.
	targets map[mark.Partition]rebuildTarget
}

// rebuildTarget is Kafka's mark for a partition at the time when the stream opened.
type rebuildTarget struct {
	topicID          kadm.TopicID
	timeline, offset int64
}

// isRebuilding reports whether Redis's position in a partition is behind Kafka's position.
func isRebuilding(offsets *keeperv1.PartitionOffsets) bool {
	return offsets.GetSinks()[mark.Redis].GetOffset() < offsets.GetSinks()[mark.Kafka].GetOffset()
}

// checkLookupWriters returns an error while Redis lacks rows that one of the groups writes.
func (s *service) checkLookupWriters(ctx context.Context, groups []string) error {
	for _, group := range groups {
		resp, err := s.keeper.Get(ctx, &keeperv1.GetRequest{Group: group})
		switch {
		case err != nil:
			return callError(config.OffsetKeeper, err)
		case len(resp.Partitions) == 0:
			return fmt.Errorf("a lookup reads rows that Redis has lost, and waits for group %[1]s to write them again; start that pipeline, or if it is gone for good, run: redis-cli HDEL %[2]s %[1]s",
				group, rediskey.Writers(s.cfg.Kafka.Group))
		case slices.ContainsFunc(resp.Partitions, isRebuilding):
			return fmt.Errorf("a lookup waits until group %s has rebuilt its rows in Redis", group)
		}
	}
	return nil
}

// findRebuilds returns the rebuilds that a new stream must wait for. own has the stream's partitions, with
// the positions that the keeper has just returned.
func (o *opener) findRebuilds(ctx context.Context, opened *flowv1.Opened, own *progress) (rebuilds, error) {
	found, stored := rebuilds{lookupWriters: opened.LookupWriters}, maps.Clone(o.stored)
	for p, state := range own.owned {
		stored[p] = state.opened
	}
	keepsStateAcrossPartitions := opened.FirstSeen || slices.ContainsFunc(sinks.Stores, func(store sink.Connector) bool {
		return store.SurvivesRedisLoss() && slices.Contains(opened.Sinks, store.Name())
	})
	if !keepsStateAcrossPartitions || !slices.ContainsFunc(slices.Collect(maps.Values(stored)), isRebuilding) {
		return found, nil
	}
	// The marks are read from Kafka. The keeper knows nothing of a partition whose ingest has not opened it
	// since Redis lost its data.
	all := kafkaconn.Partitions(o.topics)
	group, err := kafkaconn.FetchGroupOffsets(ctx, o.kafka, o.cfg.Kafka.Group, o.partitionMessages(all))
	if err != nil {
		return found, err
	}
	found.targets = map[mark.Partition]rebuildTarget{}
	for _, p := range all {
		found.targets[p] = rebuildTarget{o.topics[p.Topic].ID, group.Marks[p].Timeline, group.Marks[p].Offset}
	}
	o.log.Warn("new records wait until Redis has been rebuilt in every partition")
	return found, nil
}

// targetsReached reports whether the stream has targets, and Redis has reached all of them.
func (r rebuilds) targetsReached(topics kadm.TopicDetails, stored map[mark.Partition]*keeperv1.PartitionOffsets) bool {
	for p, target := range r.targets {
		sinks := stored[p].GetSinks()
		// After a seek, or in a topic that was created again, Redis may never reach the target's offset.
		applies := topics[p.Topic].ID == target.topicID && sinks[mark.Kafka].GetTimeline() <= target.timeline
		if isRebuilding(stored[p]) || applies && sinks[mark.Redis].GetOffset() < target.offset {
			return false
		}
	}
	return r.targets != nil
}

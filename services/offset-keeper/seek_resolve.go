package keeper

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"google.golang.org/grpc/codes"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// resolveSeek fills in plan.resolved, and checks the offsets.
//
// The offsets for the pipeline's group are always checked against the ranges that Kafka retains.
// Explicit offsets for another group are accepted unchecked, because that group's source need not
// be Kafka. A seek to "current" has no offsets to check.
func (s *service) resolveSeek(ctx context.Context, plan *seekPlan) error {
	ctx, cancel := context.WithTimeout(ctx, 2*kafkaconn.RequestTimeout)
	defer cancel()
	switch pipeline := s.isPipeline(plan.group); {
	case plan.To == targetCurrent, !pipeline && plan.target.offset != nil:
		return s.resolveFromStore(ctx, plan)
	case !pipeline && plan.To == "":
		return nil
	}
	names := slices.Clone(plan.Topics)
	for _, requested := range plan.Partitions {
		names = append(names, requested.Topic)
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	for _, name := range names {
		if s.isPipeline(plan.group) && s.cfg.SourceOf(name) == nil {
			return rpc.Errorf(codes.NotFound, "UNKNOWN_TOPIC", "no source of pipeline %s reads topic %s", s.cfg.Name(), name)
		}
	}
	topics, err := s.describeTopics(ctx, plan.group, names)
	if err != nil {
		return err
	}
	plan.ranges = s.offsetRanges(ctx, topics)
	if plan.To != "" {
		if err := s.resolveFromKafka(ctx, plan); err != nil {
			return err
		}
	}
	if err := plan.checkRanges(); err != nil || plan.To == "" || !s.isPipeline(plan.group) {
		return err
	}
	return s.checkWholeSources(ctx, plan)
}

// selectPartitions keeps the partitions that have the requested partition number, or all partitions
// if the request has no number. An empty result is an error.
func (plan *seekPlan) selectPartitions(partitions []mark.Partition) ([]mark.Partition, error) {
	if plan.Partition == nil && len(partitions) == 0 {
		return nil, unknownPartitionf("group %s has no partitions to seek", plan.group)
	}
	chosen := slices.DeleteFunc(partitions, func(p mark.Partition) bool { return plan.Partition != nil && p.Number != *plan.Partition })
	if len(chosen) == 0 {
		return nil, unknownPartitionf("there is no partition %d to seek", plan.GetPartition())
	}
	return chosen, nil
}

// resolveFromStore resolves the target for the partitions that are stored in Redis. It does not ask
// Kafka.
func (s *service) resolveFromStore(ctx context.Context, plan *seekPlan) error {
	resp, err := s.Get(ctx, &keeperv1.GetRequest{Group: plan.group, Topics: plan.Topics})
	if err != nil {
		return err
	}
	var partitions []mark.Partition
	for _, offsets := range resp.Partitions {
		partitions = append(partitions, mark.PartitionOf(offsets))
	}
	partitions, err = plan.selectPartitions(partitions)
	for _, p := range partitions {
		plan.resolved = append(plan.resolved, &keeperv1.SeekPartition{Topic: p.Topic, Partition: p.Number, Offset: plan.target.offset})
	}
	return err
}

// resolveFromKafka resolves the target to an offset in each selected partition that Kafka has.
func (s *service) resolveFromKafka(ctx context.Context, plan *seekPlan) error {
	partitions, err := plan.selectPartitions(sortedPartitions(plan.ranges))
	if err != nil {
		return err
	}
	var atTime map[mark.Partition]int64
	if !plan.target.time.IsZero() {
		atTime, err = kafkaconn.ListOffsets(ctx, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
			return kadm.NewClient(s.kafka).ListOffsetsAfterMilli(ctx, plan.target.time.UnixMilli(), topics...)
		}, partitions)
	}
	for _, p := range partitions {
		retained, offset := plan.ranges[p], plan.target.offset
		switch {
		case plan.To == config.Earliest:
			offset = &retained.earliest
		case plan.To == config.Latest:
			offset = &retained.end
		case offset == nil:
			offset = new(min(max(atTime[p], retained.earliest), retained.end))
		}
		plan.resolved = append(plan.resolved, &keeperv1.SeekPartition{Topic: p.Topic, Partition: p.Number, Offset: offset})
	}
	return err
}

// checkRanges refuses a partition that Kafka does not have, and an offset outside the retained
// range. A seek to such an offset would only halt the partition.
func (plan *seekPlan) checkRanges() error {
	for _, requested := range plan.resolved {
		p := mark.PartitionOf(requested)
		retained, exists := plan.ranges[p]
		if !exists {
			return unknownPartitionf("Kafka has no partition %s", p)
		}
		err := checkEachOffset(requested, func(offset int64) error {
			if retained.err == nil && (offset < retained.earliest || offset > retained.end) {
				return rpc.Errorf(codes.OutOfRange, "OUT_OF_RANGE", "%s: offset %d is not between the oldest retained (%d) and the end (%d)", p, offset, retained.earliest, retained.end)
			}
			return retained.err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// checkWholeSources refuses a seek of only some partitions of a source that has nothing stored yet.
// The ingest would treat the other partitions as added later, and would read them from the
// beginning although nobody asked for that.
func (s *service) checkWholeSources(ctx context.Context, plan *seekPlan) error {
	topics, err := kafkaconn.SourceTopics(ctx, s.kafka, s.cfg)
	if err != nil {
		return err
	}
	states, err := s.store.read(ctx, plan.group, topics.Names())
	if err != nil {
		return err
	}
	inSeek, newSources := map[mark.Partition]bool{}, map[*config.Source]bool{}
	for _, requested := range plan.resolved {
		inSeek[mark.PartitionOf(requested)], newSources[s.cfg.SourceOf(requested.Topic)] = true, true
	}
	for p := range states {
		delete(newSources, s.cfg.SourceOf(p.Topic))
	}
	newTopics, partial := map[string]bool{}, false
	topics.EachPartition(func(p kadm.PartitionDetail) {
		if newSources[s.cfg.SourceOf(p.Topic)] {
			newTopics[p.Topic] = true
			partial = partial || !inSeek[mark.Partition{Topic: p.Topic, Number: p.Partition}]
		}
	})
	if partial {
		return rpc.Errorf(codes.FailedPrecondition, "NO_POSITION", "nothing is stored for this source yet, so seek all partitions of %s at once", strings.Join(slices.Sorted(maps.Keys(newTopics)), ","))
	}
	return nil
}

func unknownPartitionf(format string, args ...any) error {
	return rpc.Errorf(codes.NotFound, "UNKNOWN_PARTITION", format, args...)
}

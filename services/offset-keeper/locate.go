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

// locate fills in a seek's destinations. A pipeline's are always held against
// Kafka. Another group's offsets are taken as given, since its source may be anything.
func (s *service) locate(ctx context.Context, k *seek) error {
	ctx, cancel := context.WithTimeout(ctx, 2*kafkaconn.RequestTimeout)
	defer cancel()
	switch pipeline := s.isPipeline(k.group); {
	case k.To == current, !pipeline && k.to.offset != nil:
		return s.locateStored(ctx, k)
	case !pipeline && k.To == "":
		return nil
	}
	names := slices.Clone(k.Topics)
	for _, d := range k.Partitions {
		names = append(names, d.Topic)
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	for _, name := range names {
		if s.isPipeline(k.group) && s.cfg.SourceOf(name) == nil {
			return rpc.Errorf(codes.NotFound, "UNKNOWN_TOPIC", "no source of pipeline %s reads topic %s", s.cfg.Name(), name)
		}
	}
	topics, err := s.groupTopics(ctx, k.group, names)
	if err != nil {
		return err
	}
	k.spans = s.spans(ctx, topics)
	if k.To != "" {
		if err := s.locateTarget(ctx, k); err != nil {
			return err
		}
	}
	if err := k.checkSpans(); err != nil || k.To == "" || !s.isPipeline(k.group) {
		return err
	}
	return s.checkWholeSources(ctx, k)
}

// choose returns those of the partitions that the request names.
func (k *seek) choose(partitions []mark.Partition) ([]mark.Partition, error) {
	if k.Partition == nil && len(partitions) == 0 {
		return nil, notFoundf("group %s has no partitions to seek", k.group)
	}
	chosen := slices.DeleteFunc(partitions, func(p mark.Partition) bool { return k.Partition != nil && p.Number != *k.Partition })
	if len(chosen) == 0 {
		return nil, notFoundf("there is no partition %d to seek", k.GetPartition())
	}
	return chosen, nil
}

// locateStored chooses among the partitions that the keeper knows.
func (s *service) locateStored(ctx context.Context, k *seek) error {
	resp, err := s.Get(ctx, &keeperv1.GetRequest{Group: k.group, Topics: k.Topics})
	if err != nil {
		return err
	}
	var partitions []mark.Partition
	for _, offsets := range resp.Partitions {
		partitions = append(partitions, mark.PartitionOf(offsets))
	}
	partitions, err = k.choose(partitions)
	for _, p := range partitions {
		k.destinations = append(k.destinations, &keeperv1.SeekPartition{Topic: p.Topic, Partition: p.Number, Offset: k.to.offset})
	}
	return err
}

// locateTarget chooses among the partitions that Kafka has.
func (s *service) locateTarget(ctx context.Context, k *seek) error {
	partitions, err := k.choose(sorted(k.spans))
	if err != nil {
		return err
	}
	var atTime map[mark.Partition]int64
	if !k.to.time.IsZero() {
		atTime, err = kafkaconn.ListOffsets(ctx, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
			return kadm.NewClient(s.kafka).ListOffsetsAfterMilli(ctx, k.to.time.UnixMilli(), topics...)
		}, partitions)
	}
	for _, p := range partitions {
		sp, offset := k.spans[p], k.to.offset
		switch {
		case k.To == config.Earliest:
			offset = &sp.earliest
		case k.To == config.Latest:
			offset = &sp.end
		case offset == nil:
			offset = new(min(max(atTime[p], sp.earliest), sp.end))
		}
		k.destinations = append(k.destinations, &keeperv1.SeekPartition{Topic: p.Topic, Partition: p.Number, Offset: offset})
	}
	return err
}

// checkSpans refuses a seek that would only halt its partition.
func (k *seek) checkSpans() error {
	for _, d := range k.destinations {
		p := mark.PartitionOf(d)
		sp, exists := k.spans[p]
		if !exists {
			return notFoundf("Kafka has no partition %s", p)
		}
		err := eachOffset(d, func(offset int64) error {
			if sp.err == nil && (offset < sp.earliest || offset > sp.end) {
				return rpc.Errorf(codes.OutOfRange, "OUT_OF_RANGE", "%s: offset %d is not between the oldest retained (%d) and the end (%d)", p, offset, sp.earliest, sp.end)
			}
			return sp.err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// checkWholeSources refuses to give only a part of a source its first position.
// The rest would count as added later, and start from the beginning unasked.
func (s *service) checkWholeSources(ctx context.Context, k *seek) error {
	topics, err := kafkaconn.SourceTopics(ctx, s.kafka, s.cfg)
	if err != nil {
		return err
	}
	states, err := s.store.read(ctx, k.group, topics.Names())
	if err != nil {
		return err
	}
	sought, fresh := map[mark.Partition]bool{}, map[*config.Source]bool{}
	for _, d := range k.destinations {
		sought[mark.PartitionOf(d)], fresh[s.cfg.SourceOf(d.Topic)] = true, true
	}
	for p := range states {
		delete(fresh, s.cfg.SourceOf(p.Topic))
	}
	all, partial := map[string]bool{}, false
	topics.EachPartition(func(p kadm.PartitionDetail) {
		if fresh[s.cfg.SourceOf(p.Topic)] {
			all[p.Topic] = true
			partial = partial || !sought[mark.Partition{Topic: p.Topic, Number: p.Partition}]
		}
	})
	if partial {
		return rpc.Errorf(codes.FailedPrecondition, "NO_POSITION", "nothing is stored for this source yet, so seek all partitions of %s at once", strings.Join(slices.Sorted(maps.Keys(all)), ","))
	}
	return nil
}

package kafkaconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// HasPattern says whether a source names its topics by a pattern.
func HasPattern(cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Sources, func(s *pipelinev1.Source) bool { return s.TopicPattern != "" })
}

// SourceTopics returns the pipeline's source topics that exist.
func SourceTopics(ctx context.Context, client *kgo.Client, cfg *config.Config) (kadm.TopicDetails, error) {
	var names []string // None asks for all.
	if !HasPattern(cfg) {
		for _, s := range cfg.Sources {
			names = append(names, s.Topic)
		}
	}
	topics, err := kadm.NewClient(client).ListTopics(ctx, names...)
	if err != nil {
		return nil, fmt.Errorf("listing the source topics in Kafka: %w", err)
	}
	for name, topic := range topics {
		if cfg.SourceOf(name) == nil || errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
			delete(topics, name)
		} else if topic.Err != nil {
			return nil, fmt.Errorf("describing Kafka topic %s: %w", name, topic.Err)
		}
	}
	return topics, nil
}

// Lister is one of kadm's ways to list offsets, such as ListStartOffsets.
type Lister func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error)

// ListOffsets returns an offset for each of the partitions. Trouble with their topics' other partitions is no error.
func ListOffsets(ctx context.Context, list Lister, partitions []mark.Partition) (map[mark.Partition]int64, error) {
	offsets := map[mark.Partition]int64{}
	if len(partitions) == 0 {
		return offsets, nil
	}
	listed, listErr := list(ctx, Topics(partitions)...)
	for _, p := range partitions {
		var err error
		if offsets[p], err = ListedOffsets(listed, listErr, p); err != nil {
			return nil, err
		}
	}
	return offsets, nil
}

// ListedOffsets picks one partition's offset out of what a Lister returned.
func ListedOffsets(listed kadm.ListedOffsets, listErr error, p mark.Partition) (int64, error) {
	answer, found := listed.Lookup(p.Topic, p.Number)
	if !found {
		answer.Err = cmp.Or[error](listErr, kerr.UnknownTopicOrPartition)
	}
	if answer.Err != nil {
		return 0, fmt.Errorf("listing the offsets of %s: %w", p, answer.Err)
	}
	return answer.Offset, nil
}

// Topics returns the partitions' topics, sorted and each once.
func Topics(partitions []mark.Partition) []string {
	var topics []string
	for _, p := range partitions {
		topics = append(topics, p.Topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// Partitions returns the topics' partitions, sorted.
func Partitions(topics kadm.TopicDetails) (all []mark.Partition) {
	topics.EachPartition(func(p kadm.PartitionDetail) { all = append(all, mark.Partition{Topic: p.Topic, Number: p.Partition}) })
	slices.SortFunc(all, mark.Compare)
	return all
}

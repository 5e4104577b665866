package kafkaconn

import (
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
	var names []string // An empty list asks for all topics.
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

// Topics returns the partitions' topics, sorted and without duplicates.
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

package router

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/redisstate"
)

const explainTimeout = 10 * time.Second

// Explain says what each route does with one record, and delivers nothing. The
// request holds the record, or gives its position in a source topic.
func (s *server) Explain(ctx context.Context, request *routerv1.ExplainRequest) (*routerv1.ExplainResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, explainTimeout)
	defer cancel()
	topic, err := SourceTopic(s.cfg, request.Topic)
	if err != nil {
		return nil, err
	}
	record := &kgo.Record{Key: []byte(request.Key), Value: []byte(request.GetMessage())}
	var holder string
	switch position := request.GetPosition(); {
	case request.Record == nil:
		err = rpc.Invalidf("expected a message or a position")
	case len(record.Key)+len(record.Value) > rpc.MaxExplainBytes:
		err = rpc.Invalidf("the message is larger than %d MiB", rpc.MaxExplainBytes>>20)
	case position.GetPartition() < 0 || position.GetOffset() < 0:
		err = rpc.Invalidf("the position is negative")
	case position != nil:
		record, holder, err = readSourceRecord(ctx, s.cfg, topic, position)
	}
	if err != nil {
		return nil, rpc.Status(err)
	}
	response, err := s.routes.plan().Explain(ctx, topic, record.Key, record.Value, s.state.NewDryRunState(holder))
	return response, rpc.Status(err)
}

// SourceTopic returns the source topic that a user means. name is a topic or the
// name of a source. It may be empty if the pipeline reads only one topic.
func SourceTopic(cfg *config.Config, name string) (string, error) {
	if name != "" && cfg.SourceOf(name) != nil {
		return name, nil
	}
	for _, source := range cfg.Sources {
		if source.Topic != "" && (name == "" && len(cfg.Sources) == 1 || name != "" && name == source.Name) {
			return source.Topic, nil
		}
	}
	if name == "" {
		return "", rpc.Invalidf("name the topic, as the pipeline reads more than one")
	}
	return "", rpc.Errorf(codes.NotFound, "UNKNOWN_SOURCE", "no source reads a topic %.300q", name)
}

// readSourceRecord reads one record from a source topic. It also returns the text that
// Redis stores if this record holds a key of first_seen.
func readSourceRecord(ctx context.Context, cfg *config.Config, topic string, position *routerv1.SourcePosition) (_ *kgo.Record, holder string, _ error) {
	client, err := kafkaconn.Open(cfg)
	if err != nil {
		return nil, "", err
	}
	defer client.Close()
	partition := mark.Partition{Topic: topic, Number: position.Partition}
	if err := checkRetained(ctx, kadm.NewClient(client), partition, position.Offset); err != nil {
		return nil, "", err
	}
	topics, err := kadm.NewClient(client).ListTopics(ctx, topic)
	if err != nil {
		return nil, "", fmt.Errorf("describing Kafka topic %s: %w", topic, err)
	}
	records, err := kafkaconn.ReadAt(ctx, cfg, map[mark.Partition][]int64{partition: {position.Offset}})
	found := records[partition]
	if err == nil && found[position.Offset] == nil {
		err = rpc.Errorf(codes.NotFound, "NO_RECORD", "%s: offset %d holds no record: it was compacted or aborted, or marks a transaction's end", partition, position.Offset)
	}
	id := topics[topic].ID
	return found[position.Offset], redisstate.Holder(partition, id[:], position.Offset), err
}

// checkRetained returns an error unless the partition exists, and the offset lies between its start and its last stable offset.
func checkRetained(ctx context.Context, admin *kadm.Client, partition mark.Partition, offset int64) error {
	var bounds []int64
	for _, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){admin.ListStartOffsets, admin.ListCommittedOffsets} {
		offsets, err := list(ctx, partition.Topic)
		listed, found := offsets.Lookup(partition.Topic, partition.Number)
		if err == nil && !found || errors.Is(listed.Err, kerr.UnknownTopicOrPartition) {
			return rpc.Errorf(codes.NotFound, "UNKNOWN_PARTITION", "%s does not exist", partition)
		}
		if err = errors.Join(err, listed.Err); err != nil {
			return fmt.Errorf("asking Kafka for the offsets of %s: %w", partition, err)
		}
		bounds = append(bounds, listed.Offset)
	}
	if offset < bounds[0] || offset >= bounds[1] {
		return rpc.Errorf(codes.OutOfRange, "OFFSET_OUT_OF_RANGE", "%s has no offset %d: its oldest is %d, and its next will be %d", partition, offset, bounds[0], bounds[1])
	}
	return nil
}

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
)

const explainTimeout = 10 * time.Second

func (s *server) Explain(ctx context.Context, request *routerv1.ExplainRequest) (*routerv1.ExplainResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, explainTimeout)
	defer cancel()
	topic, err := SourceTopic(s.cfg, request.Topic)
	if err != nil {
		return nil, err
	}
	record := &kgo.Record{Key: []byte(request.Key), Value: []byte(request.GetMessage())}
	state := s.rehearsal()
	switch at := request.GetPosition(); {
	case request.Record == nil:
		err = rpc.Invalidf("expected a message or a position")
	case len(record.Key)+len(record.Value) > rpc.MaxExplainBytes:
		err = rpc.Invalidf("the message is larger than %d MiB", rpc.MaxExplainBytes>>20)
	case at.GetPartition() < 0 || at.GetOffset() < 0:
		err = rpc.Invalidf("the position is negative")
	case at != nil:
		record, state.holder, err = fetchRecord(ctx, s.cfg, topic, at)
	}
	if err != nil {
		return nil, rpc.Status(err)
	}
	response, err := s.routes.plan().Explain(ctx, topic, record.Key, record.Value, state)
	return response, rpc.Status(err)
}

// SourceTopic returns the topic that a user means by a topic, by a source's
// name or, where there is only one source, by nothing.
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

// fetchRecord also returns the name under which first_seen would know the record.
func fetchRecord(ctx context.Context, cfg *config.Config, topic string, at *routerv1.SourcePosition) (_ *kgo.Record, holder string, _ error) {
	client, err := kafkaconn.Open(cfg)
	if err != nil {
		return nil, "", err
	}
	defer client.Close()
	where := mark.Partition{Topic: topic, Number: at.Partition}
	if err := checkRetained(ctx, kadm.NewClient(client), where, at.Offset); err != nil {
		return nil, "", err
	}
	topics, err := kadm.NewClient(client).ListTopics(ctx, topic)
	if err != nil {
		return nil, "", fmt.Errorf("describing Kafka topic %s: %w", topic, err)
	}
	records, err := kafkaconn.ReadAt(ctx, cfg, map[mark.Partition][]int64{where: {at.Offset}})
	found := records[where]
	if err == nil && found[at.Offset] == nil {
		err = rpc.Errorf(codes.NotFound, "NO_RECORD", "%s: offset %d holds no record: it was compacted or aborted, or marks a transaction's end", where, at.Offset)
	}
	id := topics[topic].ID
	return found[at.Offset], fmt.Sprint(tagOf(where, id[:]), at.Offset), err
}

func checkRetained(ctx context.Context, admin *kadm.Client, where mark.Partition, offset int64) error {
	var bounds []int64
	for _, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){admin.ListStartOffsets, admin.ListCommittedOffsets} {
		offsets, err := list(ctx, where.Topic)
		listed, found := offsets.Lookup(where.Topic, where.Number)
		if err == nil && !found || errors.Is(listed.Err, kerr.UnknownTopicOrPartition) {
			return rpc.Errorf(codes.NotFound, "UNKNOWN_PARTITION", "%s does not exist", where)
		}
		if err = errors.Join(err, listed.Err); err != nil {
			return fmt.Errorf("asking Kafka for the offsets of %s: %w", where, err)
		}
		bounds = append(bounds, listed.Offset)
	}
	if offset < bounds[0] || offset >= bounds[1] {
		return rpc.Errorf(codes.OutOfRange, "OFFSET_OUT_OF_RANGE", "%s has no offset %d: its oldest is %d, and its next will be %d", where, offset, bounds[0], bounds[1])
	}
	return nil
}

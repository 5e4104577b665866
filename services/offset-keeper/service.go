package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
	"github.com/shunt-cdc/shunt/services/offset-keeper/positions"
)

// defaultSink is the name of the only sink of a consumer that names no sinks.
const defaultSink = "default"

// service implements the OffsetKeeper gRPC service.
type service struct {
	keeperv1.UnimplementedOffsetKeeperServer
	cfg         *config.Config
	log         *slog.Logger
	store       *store
	moveCounter *prometheus.CounterVec
	// kafka is nil if the pipeline file has neither sources nor kafka.brokers.
	kafka      *kgo.Client
	timestamps kafkaconn.Timestamps
	// copier keeps a copy of the pipeline's pause in Kafka, and checks which deployment owns the
	// group. It is nil if the pipeline file has no sources.
	copier *statecopy.Copier
	// stopping is closed when the service is asked to stop.
	stopping <-chan struct{}
	// watchers counts the open Watch calls.
	watchers atomic.Int32
}

func (s *service) groupOrDefault(requested string) string {
	return cmp.Or(requested, s.cfg.Kafka.Group)
}

// isPipeline says whether a group is the consumer group that reads the sources of the pipeline
// file. Any other group belongs to a consumer that only stores its offsets in the keeper.
func (s *service) isPipeline(group string) bool {
	return group == s.cfg.Kafka.Group && len(s.cfg.Sources) > 0
}

// knownTopics returns the topics of a group that are known without asking Kafka. A source's topic
// is included even before it was opened, because another job may have written its offsets hash.
func (s *service) knownTopics(ctx context.Context, group string) ([]string, error) {
	topics, err := s.store.redis.SMembers(ctx, rediskey.Topics(group)).Result()
	if err != nil {
		return nil, fmt.Errorf("reading the group's topics from Redis: %w", err)
	}
	for _, source := range s.cfg.Sources {
		if s.isPipeline(group) && source.Topic != "" && !slices.Contains(topics, source.Topic) {
			topics = append(topics, source.Topic)
		}
	}
	return topics, nil
}

// updatePositions applies a rule to the stored states, and returns the new states. It counts each
// move in the metrics, and logs the moves except commits and repeats. The ingest logs a repeat.
func (s *service) updatePositions(ctx context.Context, u updateRequest, apply updateRule) ([]storedState, error) {
	states, moves, err := s.store.update(ctx, u, apply)
	if err != nil {
		return nil, rpc.Status(err)
	}
	for _, move := range moves {
		cause := causeOf(move.Kind)
		s.moveCounter.WithLabelValues(cause).Inc()
		if move.Kind != keeperv1.MoveKind_MOVE_KIND_COMMIT && move.Kind != keeperv1.MoveKind_MOVE_KIND_REPEAT {
			s.log.Info("offset set", "cause", cause, "group", u.group, "partition", mark.PartitionOf(move), "offset", move.To)
		}
	}
	return states, nil
}

// ruleErrorStatus converts the error of an updateRule to a gRPC status.
func ruleErrorStatus(p mark.Partition, err error) error {
	code, reason := codes.FailedPrecondition, "UNKNOWN_SINK"
	switch {
	case errors.Is(err, errOldEtag):
		code, reason = codes.Aborted, "OLD_ETAG"
	case errors.Is(err, errNoPosition):
		reason = "NO_POSITION"
	case errors.Is(err, positions.ErrNotOpen):
		reason = "NOT_OPEN"
	case errors.Is(err, positions.ErrStaleTimeline):
		reason = "STALE_TIMELINE"
	}
	return rpc.Errorf(code, reason, "%s: %v", p, err)
}

func offsetsToProto(p mark.Partition, s storedState) *keeperv1.PartitionOffsets {
	offsets := &keeperv1.PartitionOffsets{
		Topic: p.Topic, Partition: p.Number, Sinks: map[string]*flowv1.Position{}, Edited: s.HashEdited(), Etag: s.etag(),
	}
	if offset, valid := s.HashOffset(); valid {
		offsets.Offset = &offset
	}
	for name, sink := range s.Sinks {
		offsets.Sinks[name] = sink.Proto()
	}
	return offsets
}

func positionsFromProto(messages map[string]*flowv1.Position) map[string]mark.Position {
	bySink := make(map[string]mark.Position, len(messages))
	for name, p := range messages {
		bySink[name] = mark.FromProto(p)
	}
	return bySink
}

package keeper

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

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
	"github.com/shunt-cdc/shunt/services/offset-keeper/ledger"
)

// defaultSink is the one sink of a consumer that names none.
const defaultSink = "default"

type service struct {
	keeperv1.UnimplementedOffsetKeeperServer
	cfg   *config.Config
	log   *slog.Logger
	store *store
	moves *prometheus.CounterVec
	// kafka is nil for a keeper that stands alone.
	kafka  *kgo.Client
	stamps kafkaconn.Timestamps
	// copier keeps the pipeline's pause in Kafka. It is nil for a file without sources.
	copier *statecopy.Copier
	// stopping is closed when the service is asked to stop.
	stopping <-chan struct{}
	watchers atomic.Int32
}

func (s *service) group(requested string) string { return cmp.Or(requested, s.cfg.Kafka.Group) }

func (s *service) Get(ctx context.Context, req *keeperv1.GetRequest) (*keeperv1.GetResponse, error) {
	group, topics := s.group(req.Group), req.Topics
	if err := s.checkNames(group, topics...); err != nil {
		return nil, err
	}
	if len(topics) == 0 {
		var err error
		if topics, err = s.knownTopics(ctx, group); err != nil {
			return nil, rpc.Status(err)
		}
	}
	states, err := s.store.read(ctx, group, topics)
	if err != nil {
		return nil, rpc.Status(err)
	}
	resp := &keeperv1.GetResponse{}
	if resp.PausedSince, err = s.store.pausedSince(ctx, group); err != nil {
		return nil, rpc.Status(err)
	}
	for _, p := range sorted(states) {
		resp.Partitions = append(resp.Partitions, describe(p, states[p]))
	}
	return resp, nil
}

// isPipeline says whether a group is the one that reads the file's sources.
func (s *service) isPipeline(group string) bool {
	return group == s.cfg.Kafka.Group && len(s.cfg.Sources) > 0
}

// knownTopics returns those of a group's topics that are known without Kafka.
// A source counts before it was opened, as its hash may be another job's.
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

var errOldEtag = errors.New("the offsets changed since they were read")

func (s *service) Open(ctx context.Context, req *keeperv1.OpenRequest) (*keeperv1.OpenResponse, error) {
	group, sinks := s.group(req.Group), req.Sinks
	if len(sinks) == 0 {
		sinks = []string{defaultSink}
	}
	if err := s.checkSinks(group, sinks); err != nil {
		return nil, err
	}
	partitions, err := checkRequest(s, group, req.Partitions, func(p *keeperv1.OpenPartition) error {
		return cmp.Or(checkOffset(p.InitialOffset), checkOffset(p.EarliestOffset), checkTopicID(p.TopicId), checkPositions(p.Marks))
	})
	if err != nil {
		return nil, err
	}
	outcomes := make([]ledger.Outcome, len(partitions))
	states, err := s.change(ctx, update{group: group, partitions: partitions}, func(i int, before stored) (ledger.State, *keeperv1.Move, error) {
		p := req.Partitions[i]
		if p.Etag != nil && *p.Etag != before.etag() {
			return before.State, nil, errOldEtag
		}
		out, err := ledger.Open(before.State, ledger.Facts{
			Sinks: sinks, Marks: positionsOf(p.Marks),
			Initial: p.InitialOffset, Earliest: p.EarliestOffset, TopicID: hex.EncodeToString(p.TopicId),
		}, time.Now().UnixMilli())
		outcomes[i] = out
		return out.State, openingMove(before, out), err
	})
	if err != nil {
		return nil, err
	}
	resp := &keeperv1.OpenResponse{}
	for i, p := range partitions {
		resp.Partitions = append(resp.Partitions, &keeperv1.OpenedPartition{
			Offsets: describe(p, states[i]), Rebuild: outcomes[i].Rebuild, Halt: outcomes[i].Halt, MayRepeatUntil: outcomes[i].MayRepeatUntil,
		})
	}
	return resp, nil
}

func openingMove(before stored, out ledger.Outcome) *keeperv1.Move {
	move := &keeperv1.Move{To: out.Written}
	if before.Sinks != nil {
		move.From = &before.Written
	}
	switch {
	case out.Halt != "":
		return nil
	case out.MayRepeatUntil > 0:
		move.Kind, move.Sinks = keeperv1.MoveKind_MOVE_KIND_REPEAT, []string{mark.Kafka}
		move.From, move.To = new(out.Sinks[mark.Kafka].Offset), out.MayRepeatUntil
	case out.Rebuild:
		move.Kind, move.Sinks = keeperv1.MoveKind_MOVE_KIND_REBUILD, []string{mark.Redis}
	case before.Edited():
		move.Kind = keeperv1.MoveKind_MOVE_KIND_EDIT
	case before.Sinks == nil:
		move.Kind = keeperv1.MoveKind_MOVE_KIND_START
	case out.Written > before.Written: // The marks were ahead: the last commit before a crash never came.
		move.Kind = keeperv1.MoveKind_MOVE_KIND_COMMIT
	default:
		return nil
	}
	return move
}

func (s *service) Commit(ctx context.Context, req *keeperv1.CommitRequest) (*keeperv1.CommitResponse, error) {
	group := s.group(req.Group)
	partitions, err := checkRequest(s, group, req.Partitions, func(p *flowv1.PartitionPositions) error {
		if len(p.Sinks) == 0 {
			return errors.New("sinks is empty: give at least one position")
		}
		return checkPositions(p.Sinks)
	})
	if err != nil {
		return nil, err
	}
	_, err = s.change(ctx, update{group: group, partitions: partitions, guess: true}, func(i int, before stored) (ledger.State, *keeperv1.Move, error) {
		after, err := ledger.Commit(before.State, positionsOf(req.Partitions[i].Sinks))
		if after.Written == before.Written {
			return after, nil, err
		}
		return after, &keeperv1.Move{Kind: keeperv1.MoveKind_MOVE_KIND_COMMIT, From: &before.Written, To: after.Written}, err
	})
	return &keeperv1.CommitResponse{}, err
}

// change updates the store, and logs each move that is not a plain commit.
func (s *service) change(ctx context.Context, u update, apply rule) ([]stored, error) {
	states, moves, err := s.store.update(ctx, u, apply)
	if err != nil {
		return nil, rpc.Status(err)
	}
	for _, move := range moves {
		cause := causeOf(move.Kind)
		s.moves.WithLabelValues(cause).Inc()
		if move.Kind != keeperv1.MoveKind_MOVE_KIND_COMMIT && move.Kind != keeperv1.MoveKind_MOVE_KIND_REPEAT { // The ingest logs a repeat.
			s.log.Info("offset set", "cause", cause, "group", u.group, "partition", mark.PartitionOf(move), "offset", move.To)
		}
	}
	return states, nil
}

// refusal turns a rule's error into a status.
func refusal(p mark.Partition, err error) error {
	code, reason := codes.FailedPrecondition, "UNKNOWN_SINK"
	switch {
	case errors.Is(err, errOldEtag):
		code, reason = codes.Aborted, "OLD_ETAG"
	case errors.Is(err, errNoPosition):
		reason = "NO_POSITION"
	case errors.Is(err, ledger.ErrNotOpen):
		reason = "NOT_OPEN"
	case errors.Is(err, ledger.ErrStaleTimeline):
		reason = "STALE_TIMELINE"
	}
	return rpc.Errorf(code, reason, "%s: %v", p, err)
}

func describe(p mark.Partition, s stored) *keeperv1.PartitionOffsets {
	d := &keeperv1.PartitionOffsets{
		Topic: p.Topic, Partition: p.Number, Sinks: map[string]*flowv1.Position{}, Edited: s.Edited(), Etag: s.etag(),
	}
	if offset, valid := s.Offset(); valid {
		d.Offset = &offset
	}
	for name, sink := range s.Sinks {
		d.Sinks[name] = sink.Proto()
	}
	return d
}

func positionsOf(messages map[string]*flowv1.Position) map[string]mark.Position {
	positions := make(map[string]mark.Position, len(messages))
	for name, p := range messages {
		positions[name] = mark.FromProto(p)
	}
	return positions
}

package keeper

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

//go:embed pause.lua
var pauseSource string
var pauseScript = redis.NewScript(pauseSource)

// storedPause is the JSON value of a group's pause key in Redis.
type storedPause struct {
	Version int       `json:"version"`
	Since   time.Time `json:"since"`
}

func (s *service) Pause(ctx context.Context, req *keeperv1.PauseRequest) (*keeperv1.PauseResponse, error) {
	group, now := s.groupOrDefault(req.Group), time.Now().UTC()
	text, _ := json.Marshal(storedPause{mark.FormatVersion, now}) // A number and the current time always encode.
	before, err := s.setPause(ctx, group, string(text), keeperv1.MoveKind_MOVE_KIND_PAUSE)
	if err != nil {
		return nil, err
	}
	if before == "" {
		return &keeperv1.PauseResponse{PausedSince: timestamppb.New(now)}, nil
	}
	since, err := decodePause(group, before)
	return &keeperv1.PauseResponse{PausedSince: since}, err
}

func (s *service) Resume(ctx context.Context, req *keeperv1.ResumeRequest) (*keeperv1.ResumeResponse, error) {
	before, err := s.setPause(ctx, s.groupOrDefault(req.Group), "", keeperv1.MoveKind_MOVE_KIND_RESUME)
	return &keeperv1.ResumeResponse{WasPaused: before != ""}, err
}

// setPause stores text as the group's pause, unless the group is already paused. An empty text ends
// the pause. It returns the pause that was stored before, or "".
func (s *service) setPause(ctx context.Context, group, text string, kind keeperv1.MoveKind) (string, error) {
	if err := s.checkNames(group); err != nil {
		return "", err
	}
	// If Redis has lost the pause, the pause is restored first. Otherwise there would be nothing to
	// end, and the next Sync would bring the pause back.
	if text == "" && s.isPipeline(group) {
		if _, err := s.copier.Sync(ctx); err != nil {
			return "", rpc.Status(err)
		}
	}
	before, err := pauseScript.Run(ctx, s.store.redis, []string{rediskey.Paused(group), rediskey.Events(group)},
		text, historyLength, mark.FormatVersion, encodeEvent(&keeperv1.Move{Kind: kind})).Text()
	if err != nil {
		return "", rpc.Status(fmt.Errorf("writing the pause to Redis: %w", err))
	}
	if (before == "") != (text == "") {
		s.log.Info("pause changed", "group", group, "paused", text != "")
	}
	if s.isPipeline(group) {
		if _, err := s.copier.Sync(ctx); err != nil {
			return "", rpc.Status(fmt.Errorf("the change is stored in Redis, but not yet copied to Kafka: %w", err))
		}
	}
	return before, nil
}

// pausedSince returns nil for a group that is not paused.
func (st *store) pausedSince(ctx context.Context, group string) (*timestamppb.Timestamp, error) {
	text, err := st.redis.Get(ctx, rediskey.Paused(group)).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, fmt.Errorf("reading the pause from Redis: %w", err)
	}
	return decodePause(group, text)
}

// decodePause returns the time at which a stored pause began, or nil if text is empty.
func decodePause(group, text string) (*timestamppb.Timestamp, error) {
	if text == "" {
		return nil, nil
	}
	var p storedPause
	if err := json.Unmarshal([]byte(text), &p); err != nil || p.Version != mark.FormatVersion {
		return nil, rpc.Errorf(codes.DataLoss, "UNKNOWN_FORMAT", "%v; to remove it, run: shunt resume", mark.UnknownFormat(rediskey.Paused(group)))
	}
	return timestamppb.New(p.Since), nil
}

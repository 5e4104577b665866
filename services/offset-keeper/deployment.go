package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"google.golang.org/grpc/codes"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
)

var errNoPipeline = rpc.Errorf(codes.FailedPrecondition, "NO_KAFKA", "this needs a pipeline, and the keeper's file has no sources")

// copyScope is the keeper's statecopy.Scope. The only key that the keeper copies to Kafka is the
// pause.
func (s *service) copyScope() (keys []statecopy.Key, outputs []string) {
	return []statecopy.Key{{Name: rediskey.Paused(s.cfg.Kafka.Group), Kind: statecopy.String}}, s.cfg.OutputTopics()
}

// Attach checks that the pipeline's group belongs to this deployment, and restores a pause that
// Redis has lost. Copier.Sync does both.
func (s *service) Attach(ctx context.Context, _ *keeperv1.AttachRequest) (*keeperv1.AttachResponse, error) {
	if s.copier == nil {
		return nil, errNoPipeline
	}
	state, err := s.copier.Sync(ctx)
	if err != nil {
		return nil, rpc.Status(err)
	}
	since, err := decodePause(s.cfg.Kafka.Group, state[rediskey.Paused(s.cfg.Kafka.Group)][""])
	return &keeperv1.AttachResponse{PausedSince: since}, err
}

// TakeOver gives the pipeline's group to this deployment, if another deployment owns the group and
// has stopped.
func (s *service) TakeOver(ctx context.Context, req *keeperv1.TakeOverRequest) (*keeperv1.TakeOverResponse, error) {
	if s.copier == nil {
		return nil, errNoPipeline
	}
	previous, err := s.copier.OtherOwner(ctx)
	if err == nil && previous != "" && !req.DryRun {
		if err = s.checkGroupIsEmpty(ctx); err == nil {
			err = s.copier.TakeOver(ctx)
		}
		if err == nil {
			s.log.Info("took over the group", "group", s.cfg.Kafka.Group, "from", previous)
		}
	}
	return &keeperv1.TakeOverResponse{Previous: previous}, rpc.Status(err)
}

// checkGroupIsEmpty fails if the consumer group has a member. Otherwise two deployments could share
// the partitions for a moment.
func (s *service) checkGroupIsEmpty(ctx context.Context) error {
	name := s.cfg.Kafka.Group
	groups, err := kadm.NewClient(s.kafka).DescribeGroups(ctx, name)
	if err = cmp.Or(err, groups[name].Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return fmt.Errorf("describing group %s in Kafka: %w", name, err)
	}
	if members := groups[name].Members; len(members) > 0 {
		return rpc.Errorf(codes.FailedPrecondition, "GROUP_IN_USE",
			"the other deployment still has an ingest in group %s, at %s; stop it first, and if it was killed, wait for kafka.session_timeout", name, members[0].ClientHost)
	}
	return nil
}

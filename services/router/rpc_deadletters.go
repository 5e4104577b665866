package router

import (
	"context"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/deadletters"
)

func (s *server) ListDeadLetters(ctx context.Context, request *routerv1.ListDeadLettersRequest) (*routerv1.ListDeadLettersResponse, error) {
	return deadletters.List(ctx, s.cfg, request)
}

func (s *server) GetDeadLetter(ctx context.Context, request *routerv1.GetDeadLetterRequest) (*routerv1.GetDeadLetterResponse, error) {
	return deadletters.Get(ctx, s.cfg, request)
}

func (s *server) ReplayDeadLetters(ctx context.Context, request *routerv1.ReplayDeadLettersRequest) (*routerv1.ReplayDeadLettersResponse, error) {
	selection, err := deadletters.ParseSelection(request)
	if err != nil {
		return nil, err
	}
	// Sync fails if the group belongs to another deployment. This router must then
	// neither deliver the group's letters nor fence that deployment's replay.
	if _, err := s.copier.Sync(ctx); err != nil {
		return nil, rpc.Status(err)
	}
	publisher, err := s.openDirectWriteStream(ctx)
	if err != nil {
		return nil, err
	}
	replayer := deadletters.Replayer{Config: s.cfg, CurrentPlan: s.routes.plan, State: s.state, CallPublisher: publisher.call}
	return replayer.Replay(ctx, selection)
}

package ingest

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
)

// attach asks the keeper whether the group belongs to this deployment, and sets or clears service.halt. It
// returns when the pipeline was paused, or nil if it is not paused. If Redis had lost the pause, the keeper
// has restored it.
func (s *service) attach(ctx context.Context) (pausedSince *timestamppb.Timestamp, _ error) {
	resp, err := s.keeper.Attach(ctx, &keeperv1.AttachRequest{})
	if err == nil {
		s.halt.Store(nil)
		return resp.PausedSince, nil
	}
	if statecopy.IsOtherDeployment(err) {
		halt := &ingestv1.Halt{Reason: statecopy.ReasonOtherDeployment, Detail: rpc.Message(err), Mend: statecopy.TakeOverCommand}
		if s.halt.Swap(halt) == nil {
			s.groupErrors.End(s.log, "the offset-keeper answers")
			s.log.Error("pipeline halted", "reason", halt.Reason, "why", halt.Detail)
		}
	}
	return nil, callError(config.OffsetKeeper, err)
}

// mayJoin reports whether the keeper confirms that the group belongs to this deployment. The check comes
// before the join, because an ingest that only joins another deployment's group already takes partitions away
// from that deployment.
func (s *service) mayJoin(ctx context.Context) bool {
	callCtx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	_, err := s.attach(callCtx)
	if err != nil && ctx.Err() == nil && s.halt.Load() == nil {
		s.groupErrors.Warn(s.log, "waiting for the offset-keeper", err)
	}
	return err == nil
}

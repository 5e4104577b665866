// Package keeper is the offset-keeper service. It keeps each sink's position in
// Redis, beside an offsets hash that holds the lowest of them and nothing else.
//
// The service itself has no state, so any number of replicas may serve a group.
package keeper

import (
	"context"
	"log/slog"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// Run serves until ctx ends.
func Run(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	client, err := redisconn.Open(cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	s := &service{cfg: cfg, log: log, store: &store{cfg: cfg, redis: client}}

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return redisconn.Await(ctx, client, log) })
	tasks.Go(func() error {
		return rpc.Serve(ctx, cfg, config.OffsetKeeper, log, func(server *grpc.Server) {
			keeperv1.RegisterOffsetKeeperServer(server, s)
		})
	})
	return tasks.Wait()
}

// Package keeper is the offset-keeper service. It stores each sink's position in Redis. It also
// writes the lowest position of each partition to the offsets hash, which holds nothing else.
//
// All state is in Redis, so any number of replicas may serve a group.
//
// Read open.go and commit.go first. They handle the two calls that move positions in a running
// pipeline. Each handler takes its rule from package positions, which does no I/O, and store.go
// applies the rule to Redis with a compare-and-swap. The other files are named after the calls that
// they handle.
package keeper

import (
	"context"
	"log/slog"
	"net"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/metrics"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// Run serves until ctx ends.
func Run(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	tasks, ctx := errgroup.WithContext(ctx)
	s, err := newService(ctx, cfg, log)
	if err != nil {
		return err
	}
	defer s.close()

	tasks.Go(func() error { return metrics.Serve(ctx, cfg, config.OffsetKeeper, log, s.moveCounter) })
	tasks.Go(func() error { return redisconn.WaitUntilReady(ctx, s.store.redis, redisconn.HasTTLRoutes(cfg), log) })
	if s.copier != nil {
		tasks.Go(func() error { s.copier.KeepInSync(ctx); return nil })
	}
	tasks.Go(func() error {
		return rpc.Serve(ctx, cfg, config.OffsetKeeper, log, func(server grpc.ServiceRegistrar) {
			keeperv1.RegisterOffsetKeeperServer(server, s)
		})
	})
	return tasks.Wait()
}

// StartInProcess starts a keeper inside this process, for a command that finds no running keeper. The
// keeper opens no port, so only the returned connection reaches it. It runs until ctx ends.
func StartInProcess(ctx context.Context, cfg *config.Config) (*grpc.ClientConn, error) {
	s, err := newService(ctx, cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	listener, server := bufconn.Listen(1<<20), grpc.NewServer(grpc.MaxRecvMsgSize(wire.MaxMessageBytes))
	keeperv1.RegisterOffsetKeeperServer(server, s)
	go func() {
		defer s.close()
		_ = server.Serve(listener) // Serve returns only after Stop.
	}()
	context.AfterFunc(ctx, server.Stop)
	return grpc.NewClient("passthrough:///private",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxMessageBytes)))
}

// newService creates the clients, which connect on first use. Commits never need Kafka, so they
// work while Kafka is down.
func newService(ctx context.Context, cfg *config.Config, log *slog.Logger) (*service, error) {
	client, err := redisconn.Open(cfg)
	if err != nil {
		return nil, err
	}
	s := &service{moveCounter: newMoveCounter(), cfg: cfg, log: log, store: &store{cfg: cfg, redis: client}, stopping: ctx.Done()}
	if len(cfg.Sources) > 0 || cfg.Has("kafka.brokers") {
		if s.kafka, err = kafkaconn.Open(cfg); err != nil {
			s.close()
			return nil, err
		}
	}
	if len(cfg.Sources) > 0 {
		s.copier = statecopy.New(cfg, s.kafka, client, s.copyScope, log)
	}
	return s, nil
}

func (s *service) close() {
	_ = s.store.redis.Close()
	if s.kafka != nil {
		s.kafka.Close()
	}
}

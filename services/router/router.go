// Package router is the service that reads each record once and sends it to
// every route that it matches. Package route makes the decisions; this one
// connects them to gRPC, Redis and the pipeline file.
package router

import (
	"context"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/metrics"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
	"github.com/shunt-cdc/shunt/services/router/route"
)

type server struct {
	routerv1.UnimplementedRouterServer
	cfg       *config.Config
	log       *slog.Logger
	publisher publisherv1.PublisherClient
	redis     *redis.Client
	// copier keeps the table sets and the owners of keys in Kafka.
	copier  *statecopy.Copier
	started time.Time
	// stopping is closed when the service is asked to stop.
	stopping <-chan struct{}

	routes  *liveRoutes
	taps    taps
	stats   route.Stats
	trouble logs.RepeatedError
}

// Check reports the first mistake in a pipeline's routes, as a *config.Error.
func Check(cfg *config.Config) error {
	_, err := route.Compile(cfg)
	return err
}

// Run serves the router until ctx ends and its streams have drained.
func Run(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	plan, err := route.Compile(cfg)
	if err != nil {
		return err
	}
	client, err := redisconn.Open(cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	kafka, err := kafkaconn.Open(cfg)
	if err != nil {
		return err
	}
	defer kafka.Close()
	conn, err := rpc.Dial(cfg, config.Publisher)
	if err != nil {
		return err
	}
	defer conn.Close()

	tasks, ctx := errgroup.WithContext(ctx)
	s := &server{
		cfg: cfg, log: log, publisher: publisherv1.NewPublisherClient(conn), redis: client,
		started: time.Now(), stopping: ctx.Done(), routes: newLiveRoutes(cfg, plan, log),
	}
	s.copier = statecopy.New(cfg, kafka, client, s.copyScope, log)
	tasks.Go(func() error { s.copier.Follow(ctx); return nil })
	tasks.Go(func() error { s.followWriters(ctx); return nil })
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	go s.routes.watch(watching)
	tasks.Go(func() error { return metrics.Serve(ctx, cfg, config.Router, log, metrics.Collector(s.readMetrics)) })
	tasks.Go(func() error {
		return rpc.Serve(ctx, cfg, config.Router, log, func(g *grpc.Server) { routerv1.RegisterRouterServer(g, s) })
	})
	return tasks.Wait()
}

func (s *server) GetStats(context.Context, *routerv1.GetStatsRequest) (*routerv1.GetStatsResponse, error) {
	stats := s.stats.Snapshot()
	now := s.routes.current.Load()
	stats.Started, stats.Routes, stats.Reload = timestamppb.New(s.started), now.plan.Names(), now.reload
	return stats, nil
}

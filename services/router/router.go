// Package router is the service that reads each record once, and sends it to
// every route that it matches. This package connects the routing to gRPC and to
// the pipeline file.
//
// Read stream.go first: it describes the path of every record. The rpc_*.go files
// hold the other RPC handlers, and reload.go follows the pipeline file.
//
// The subpackages do the work:
//
//   - unpack decompresses Kafka's record batches into inputs.
//   - route turns an input into batches of writes, with the help of expr and internal/format.
//   - redisstate reads and writes the state in Redis that routing depends on.
//   - deadletters lists and replays dead letters.
package router

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/metrics"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
	"github.com/shunt-cdc/shunt/services/router/redisstate"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// server implements the Router service. All streams and calls share it.
type server struct {
	routerv1.UnimplementedRouterServer
	cfg             *config.Config
	log             *slog.Logger
	publisherClient publisherv1.PublisherClient
	// withInProcessStreams lets a call from the network reach a publisher of this process in memory.
	withInProcessStreams func(context.Context) context.Context
	state                *redisstate.Client
	// copier keeps a copy in Kafka of the table sets, the owners of keys and the lookup writers.
	copier  *statecopy.Copier
	started time.Time
	// stopping is closed when the service is asked to stop.
	stopping <-chan struct{}

	routes *routeReloader
	taps   tapRegistry
	stats  route.Stats
	// routingFailures keeps an error that every new stream meets from flooding the log.
	routingFailures logs.RepeatedError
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
	redis, err := redisconn.Open(cfg)
	if err != nil {
		return err
	}
	defer redis.Close()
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
		cfg: cfg, log: log, publisherClient: publisherv1.NewPublisherClient(conn), withInProcessStreams: rpc.InProcessStreamsOf(ctx),
		started: time.Now(), stopping: ctx.Done(), routes: newRouteReloader(cfg, plan, log),
	}
	s.copier = statecopy.New(cfg, kafka, redis, s.copyScope, log)
	s.state = redisstate.New(redis, cfg.Kafka.Group, s.copier, log)
	tasks.Go(func() error { s.copier.KeepInSync(ctx); return nil })
	tasks.Go(func() error { s.state.FollowLookupWriters(ctx, s.routes.plan); return nil })
	watchCtx, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	go s.routes.watch(watchCtx)
	tasks.Go(func() error { return metrics.Serve(ctx, cfg, config.Router, log, metrics.Collector(s.readMetrics)) })
	tasks.Go(func() error {
		return rpc.Serve(ctx, cfg, config.Router, log, func(g grpc.ServiceRegistrar) { routerv1.RegisterRouterServer(g, s) })
	})
	return tasks.Wait()
}

// copyScope is the statecopy.Scope for the running routes.
func (s *server) copyScope() (keys []statecopy.Key, outputs []string) {
	plan := s.routes.plan()
	return redisstate.CopiedKeys(plan, s.cfg.Kafka.Group), plan.OutputTopics()
}

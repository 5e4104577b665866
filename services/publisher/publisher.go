// Package publisher is the publisher service. For each stream it writes batches
// to the stores and then to Kafka, and acks them once Kafka has committed.
//
// It holds nothing between streams, so a stream may go to any replica.
package publisher

import (
	"context"
	"log/slog"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/metrics"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/searchsink"
)

type service struct {
	publisherv1.UnimplementedPublisherServer
	cfg   *config.Config
	log   *slog.Logger
	kafka *kgo.Client
	redis *redis.Client
	// search is nil for a pipeline without OpenSearch.
	search *searchsink.Client
	// draining is closed at shutdown.
	draining <-chan struct{}
	trouble  logs.RepeatedError
	meters   *meters
}

// Run serves until ctx ends, and then lets open streams finish.
func Run(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	tasks, ctx := errgroup.WithContext(ctx)
	s := &service{cfg: cfg, log: log, draining: ctx.Done(), meters: newMeters()}
	var err error
	if s.redis, err = redisconn.Open(cfg); err != nil {
		return err
	}
	defer s.redis.Close()
	if s.kafka, err = kafkaconn.Open(cfg); err != nil {
		return err
	}
	defer s.kafka.Close()
	if cfg.Opensearch != nil {
		if s.search, err = searchsink.Dial(cfg, s.redis); err != nil {
			return err
		}
		defer s.search.Close()
	}

	tasks.Go(func() error { return metrics.Serve(ctx, cfg, config.Publisher, log, s.meters.collectors()...) })
	tasks.Go(func() error { return redisconn.Await(ctx, s.redis, redisconn.Expires(cfg), log) })
	tasks.Go(func() error {
		return rpc.Serve(ctx, cfg, config.Publisher, log, func(server *grpc.Server) {
			publisherv1.RegisterPublisherServer(server, s)
		})
	})
	return tasks.Wait()
}

func (s *service) Publish(peer publisherv1.Publisher_PublishServer) error {
	s.meters.streams.Inc()
	defer s.meters.streams.Dec()
	err := (&stream{service: s, peer: peer}).run(peer.Context())
	if err != nil && peer.Context().Err() == nil {
		s.meters.failures.Inc()
		s.trouble.Warn(s.log, "stream failed", err)
	}
	return rpc.Status(err)
}
